#include "jobs/history/snapshot_table.h"

#include <algorithm>
#include <tuple>

#include "base/wire.h"

namespace strewfs {
namespace {

Snapshot to_snapshot(std::string_view name, std::string_view value) {
  auto snapshot = from_wire<Snapshot>(value);
  snapshot.name = name;
  return snapshot;
}

}  // namespace

void StripeSet::add(StripeRange range) {
  auto start = static_cast<std::uint64_t>(range.first);
  std::uint64_t end = start + range.count;
  auto touched = ends_.upper_bound(start);
  if (touched != ends_.begin() && std::prev(touched)->second >= start) --touched;
  while (touched != ends_.end() && touched->first <= end) {
    start = std::min(start, touched->first);
    end = std::max(end, touched->second);
    touched = ends_.erase(touched);
  }
  ends_[start] = end;
}

bool StripeSet::contains(StripeNumber number) const {
  const auto value = static_cast<std::uint64_t>(number);
  const auto after = ends_.upper_bound(value);
  return after != ends_.begin() && value < std::prev(after)->second;
}

std::vector<StripeRange> StripeSet::ranges() const {
  std::vector<StripeRange> ranges;
  ranges.reserve(ends_.size());
  for (const auto& [start, end] : ends_) ranges.push_back({StripeNumber{start}, end - start});
  return ranges;
}

bool is_tree_key(std::string_view key) {
  return table_of(key) >= Table::kInode;
}

std::optional<Snapshot> find_snapshot(const CatalogView& catalog, std::string_view name) {
  const std::optional<std::string> value = catalog.get(make_key(Table::kSnapshot, name));
  return value ? std::optional(to_snapshot(name, *value)) : std::nullopt;
}

std::vector<Snapshot> all_snapshots(const CatalogView& catalog) {
  std::vector<Snapshot> snapshots;
  for (const Record& record : catalog.scan(make_key(Table::kSnapshot), "", Catalog::kAll)) {
    snapshots.push_back(to_snapshot(key_name(record.key, 0), record.content()));
  }
  std::ranges::stable_sort(snapshots, {}, [](const Snapshot& snapshot) {
    return std::tuple(snapshot.time.seconds, snapshot.time.nanoseconds);
  });
  return snapshots;
}

void put_snapshot(Catalog& catalog, const Snapshot& snapshot) {
  catalog.apply({make_key(Table::kSnapshot, snapshot.name), to_wire(snapshot)});
}

void erase_snapshot(Catalog& catalog, std::string_view name) {
  catalog.apply({make_key(Table::kSnapshot, name), std::nullopt});
}

StripeSet held_stripes(const CatalogView& catalog) {
  StripeSet held;
  for (const Snapshot& snapshot : all_snapshots(catalog)) {
    for (const StripeRange& range : snapshot.stripes) held.add(range);
  }
  return held;
}

}  // namespace strewfs
