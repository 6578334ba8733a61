#include "meta/early_deletion.h"

#include <algorithm>

#include "base/wire.h"

namespace strewfs {
namespace {

using WaitingRecord = Transaction::Records::value_type;

class EarlyDeletions {
 public:
  explicit EarlyDeletions(const Transaction& waiting) : waiting_(waiting) {
    for_each(make_key(Table::kEntry), [&](const WaitingRecord& entry) {
      const auto& before = entry.second.before;
      if (before) names_[from_wire<Entry>(*before).inode].push_back(&entry);
    });
  }

  void for_each(const std::string& prefix, const auto& visit) const {
    const Transaction::Records& records = waiting_.records();
    for (auto record = records.lower_bound(prefix);
         record != records.end() && record->first.starts_with(prefix); ++record) {
      visit(*record);
    }
  }

  // False if another file has taken one of the names, and so all of them must stay.
  bool remove_names(InodeId id) {
    const auto is_replaced = [&](const WaitingRecord* name) {
      if (!name->second.after) return false;
      const auto* successor =
          waiting_.find(make_key(Table::kInode, from_wire<Entry>(*name->second.after).inode));
      return successor == nullptr || !successor->after ||
             from_wire<Inode>(*successor->after).size_bytes > 0;
    };
    if (std::ranges::any_of(names_[id], is_replaced)) return false;
    for (const WaitingRecord* name : names_[id]) {
      changes_[name->first] = std::nullopt;
      // A reader learns from a directory's inode that its names have changed.
      const std::string parent = make_key(Table::kInode, key_number(name->first, 0));
      if (const auto* change = waiting_.find(parent)) changes_[parent] = change->before;
    }
    return true;
  }

  void remove(InodeId id, const Inode& published) {
    if (!remove_names(id)) return;
    changes_[make_key(Table::kInode, id)] = std::nullopt;
    erase_all(make_key(Table::kXattr, id));
    erase_all(make_key(Table::kExtent, id));
    ++inodes_;
    mapped_bytes_ += published.mapped_bytes;
  }

  // For a deleted file that is freed in steps: it loses its names, and the extents that have gone.
  void remove_part(InodeId id, Inode published) {
    std::vector<const WaitingRecord*> gone;
    for_each(make_key(Table::kExtent, id), [&](const WaitingRecord& record) {
      if (record.second.before && !record.second.after) gone.push_back(&record);
    });
    if (gone.empty() || !remove_names(id)) return;
    for (const WaitingRecord* record : gone) {
      const std::uint64_t size = from_wire<Extent>(record->second.before.value_or("")).size;
      published.mapped_bytes -= size;
      mapped_bytes_ += size;
      changes_[record->first] = std::nullopt;
    }
    published.links = 0;
    changes_[make_key(Table::kInode, id)] = to_wire(published);
  }

  void empty(InodeId id, Inode published, const Inode& now) {
    erase_all(make_key(Table::kExtent, id));
    mapped_bytes_ += std::exchange(published.mapped_bytes, 0);
    published.has_leftovers = false;
    published.size_bytes = now.size_bytes;
    published.modified = now.modified;
    published.changed = now.changed;
    published.version = now.version;
    changes_[make_key(Table::kInode, id)] = to_wire(published);
  }

  Changes finish() {
    const std::string key = make_key(Table::kCounters);
    const Transaction::Change* change = waiting_.find(key);
    if (changes_.empty() || change == nullptr || !change->before) return {};
    auto counters = from_wire<Counters>(*change->before);
    counters.inodes -= inodes_;
    counters.mapped_bytes -= mapped_bytes_;
    changes_[key] = to_wire(counters);
    return std::move(changes_);
  }

 private:
  void erase_all(const std::string& prefix) {
    for_each(prefix, [&](const WaitingRecord& record) {
      if (record.second.before) changes_[record.first] = std::nullopt;
    });
  }

  const Transaction& waiting_;
  std::map<InodeId, std::vector<const WaitingRecord*>> names_;  // the changed ones, as published
  Changes changes_;
  std::uint64_t inodes_ = 0;
  std::uint64_t mapped_bytes_ = 0;
};

}  // namespace

Changes find_early_deletions(const Transaction& waiting,
                             const std::set<InodeId>& being_overwritten) {
  EarlyDeletions deletions(waiting);
  deletions.for_each(make_key(Table::kInode), [&](const WaitingRecord& record) {
    const auto& before = record.second.before;
    const auto& after = record.second.after;
    if (!before) return;
    const InodeId id{key_number(record.first, 0)};
    const auto published = from_wire<Inode>(*before);
    if (published.mapped_bytes == 0) return;
    if (!after) return deletions.remove(id, published);
    const auto now = from_wire<Inode>(*after);
    if (now.links == 0 && now.mapped_bytes > 0) return deletions.remove_part(id, published);
    if (now.mapped_bytes == 0 && !being_overwritten.contains(id))
      deletions.empty(id, published, now);
  });
  return deletions.finish();
}

}  // namespace strewfs
