#include "meta/branch.h"

#include "base/wire.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kBytesPerChange = 144;  // a map's node and two allocations

std::uint64_t bytes_in(const std::optional<std::string>& value) {
  return value ? value->size() : 0;
}

}  // namespace

const Transaction::Change* Transaction::find(std::string_view key) const {
  const auto found = records_.find(key);
  return found == records_.end() ? nullptr : &found->second;
}

bool Transaction::has_prefix(std::string_view prefix) const {
  const auto first = records_.lower_bound(prefix);
  return first != records_.end() && first->first.starts_with(prefix);
}

void Transaction::note(const std::string& key, const Change& change) {
  const Table table = table_of(key);
  if (table != Table::kExtent && table != Table::kChunk) return;
  if (change.before) stripes_.insert(from_wire<Extent>(*change.before).stripe);
  if (table == Table::kChunk && change.after) {
    stripes_.insert(from_wire<Extent>(*change.after).stripe);
  }
}

void Transaction::add(std::string key, Change change) {
  const auto [place, is_new] = records_.try_emplace(std::move(key));
  Change& kept = place->second;
  if (is_new) {
    size_bytes_ += kBytesPerChange + place->first.size() + bytes_in(change.before);
    kept.before = std::move(change.before);
  }
  size_bytes_ += bytes_in(change.after) - bytes_in(kept.after);
  kept.after = std::move(change.after);
  note(place->first, kept);
}

void Transaction::append(Transaction later) {
  if (empty()) {
    *this = std::move(later);
    return;
  }
  for (auto& [key, change] : later.take_records()) add(key, std::move(change));
}

Transaction::Records Transaction::take_records() {
  stripes_.clear();
  size_bytes_ = 0;
  return std::exchange(records_, {});
}

// A file's extents are split and joined as they change, so they count as one.
bool Branch::is_entangled(std::string_view key) const {
  const Table table = table_of(key);
  if (table == Table::kExtent) {
    const std::string file = make_key(table, key_number(key, 0));
    return waiting_.has_prefix(file) || open_.has_prefix(file);
  }
  return table >= Table::kInode || waiting_.find(key) != nullptr || open_.find(key) != nullptr;
}

Changes Branch::all_changes() const {
  Changes changes = sent_;
  overlay(changes, ready_);
  for (const Transaction* stage : {&waiting_, &open_}) {
    for (const auto& [key, change] : stage->records()) changes.insert_or_assign(key, change.after);
  }
  return changes;
}

void Branch::add_open(std::string key, Transaction::Change change) {
  ++version_;
  open_.add(std::move(key), std::move(change));
}

void Branch::add_ready(std::string key, std::optional<std::string> value) {
  ++version_;
  ready_bytes_ += kBytesPerChange + key.size() + bytes_in(value);
  ready_.insert_or_assign(std::move(key), std::move(value));
}

void Branch::promote() {
  ready_bytes_ += waiting_.size_bytes();
  Changes promoted;
  for (Transaction::Records records = waiting_.take_records(); !records.empty();) {
    auto record = records.extract(records.begin());
    promoted.emplace_hint(promoted.end(), std::move(record.key()),
                          std::move(record.mapped().after));
  }
  ready_.swap(promoted);
  ready_.merge(promoted);  // takes only the keys that the cut has not changed
}

void Branch::overtake(const Changes& changes) {
  if (changes.empty()) return;
  for (auto& [key, change] : waiting_.take_records()) {
    if (const auto early = changes.find(key); early != changes.end()) {
      if (!early->second && !change.after) continue;
      change.before = early->second;
    }
    waiting_.add(key, std::move(change));
  }
  for (const auto& [key, value] : changes) add_ready(key, value);
}

const Changes& Branch::send() {
  ready_.merge(sent_);  // takes only the keys that have not changed since
  sent_ = std::exchange(ready_, {});
  sent_bytes_ += std::exchange(ready_bytes_, 0);
  return sent_;
}

Changes Branch::acknowledge() {
  sent_bytes_ = 0;
  return std::exchange(sent_, {});
}

}  // namespace strewfs
