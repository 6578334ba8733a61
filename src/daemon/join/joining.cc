#include "daemon/join/joining.h"

#include <sys/stat.h>

#include "base/wire.h"
#include "jobs/history/snapshot_table.h"
#include "merge/conflict.h"
#include "merge/renumbering.h"

namespace strewfs {
namespace {

constexpr std::size_t kComparedAtOnce = 1024;

class TableCursor {
 public:
  TableCursor(const CatalogView& view, std::string_view prefix)
      : view_(view), prefix_(prefix), batch_(view.scan(prefix, "", kComparedAtOnce)) {}

  // Null at the end.
  const Record* record() const { return next_ < batch_.size() ? &batch_[next_] : nullptr; }

  void advance() {
    if (++next_ < kComparedAtOnce) return;
    batch_ = view_.scan(prefix_, batch_.back().key + '\0', kComparedAtOnce);
    next_ = 0;
  }

 private:
  const CatalogView& view_;
  const std::string_view prefix_;
  std::vector<Record> batch_;
  std::size_t next_ = 0;
};

// One side of a merge, in which files have their second number if another side has them under it.
class AlignedSide {
 public:
  // Only the files `ids` are looked at.
  AlignedSide(const Metadata& metadata, const CatalogView& side,
              std::span<const CatalogView* const> sides, const std::set<InodeId>& ids)
      : side_(side) {
    for (const InodeId id : ids) {
      const std::optional<InodeId> second = second_number(side, id, sides);
      if (!second) continue;
      if (!draft_) draft_.emplace(metadata, side);
      for (const auto& [key, value] : renumber(view(), id, *second)) {
        draft_->put({key, value});
        changes_[key] = value;
      }
    }
  }

  const CatalogView& view() const { return draft_ ? **draft_ : side_; }
  const Changes& changes() const { return changes_; }

 private:
  const CatalogView& side_;
  std::optional<Draft> draft_;
  Changes changes_;
};

// A join draws a new listing position where two machines have drawn one. That is no move, which
// would bring back a file that the other side has deleted.
bool has_only_new_position(const MergeSides& sides, const Record& before, const Record& after) {
  if (table_of(before.key) != Table::kEntry || !before.value || !after.value) return false;
  const InodeId id = to_entry(before).inode;
  const UniqueId birth = sides.base.inode(id).value_or(Inode()).birth;
  return to_entry(after).inode == id && sides.ours.inode(id).value_or(Inode()).birth == birth;
}

// Leaves out the files that have no name.
std::set<InodeId> with_companions(const CatalogView& tree, const std::set<InodeId>& files) {
  std::set<InodeId> all;
  for (const InodeId id : files) {
    if (!tree.path_of(id)) continue;
    for (const Entry& entry : tree.entries_of(id)) {
      for (const std::string_view suffix : kCompanionSuffixes) {
        const std::optional<Entry> member =
            tree.entry(entry.parent, std::string(database_name(entry.name)).append(suffix));
        if (member && S_ISREG(member->type)) all.insert(member->inode);
      }
    }
  }
  return all;
}

Changes removal_of(const CatalogView& tree, const std::set<InodeId>& files) {
  Changes removal;
  Counters counters = tree.counters();
  for (const InodeId id : files) {
    for (const Table table : {Table::kConflict, Table::kInode, Table::kExtent, Table::kXattr}) {
      tree.for_each(make_key(table, id), [&](const Record& record) { removal[record.key]; });
    }
    for (const Entry& entry : tree.entries_of(id)) {
      removal[make_key(Table::kEntry, entry.parent, entry.name)];
    }
    --counters.inodes;
    counters.mapped_bytes -= tree.inode(id).value().mapped_bytes;
  }
  removal[make_key(Table::kCounters)] = to_wire(counters);
  return removal;
}

}  // namespace

void for_each_difference(const CatalogView& one, const CatalogView& other, std::string_view prefix,
                         const DifferenceSink& visit) {
  TableCursor first(one, prefix);
  TableCursor second(other, prefix);
  for (;;) {
    const Record* left = first.record();
    const Record* right = second.record();
    if (left == nullptr && right == nullptr) return;
    if (right == nullptr || (left != nullptr && left->key < right->key)) {
      visit(left->key, left->value, std::nullopt);
      first.advance();
    } else if (left == nullptr || right->key < left->key) {
      visit(right->key, std::nullopt, right->value);
      second.advance();
    } else {
      if (left->value != right->value) visit(left->key, left->value, right->value);
      first.advance();
      second.advance();
    }
  }
}

Merged merge_states(const Metadata& metadata, const CatalogView& base, const CatalogView& ours,
                    const CatalogView& theirs, const MergeOptions& options) {
  std::set<InodeId> ids;
  for (const CatalogView* side : {&ours, &theirs}) {
    for_each_difference(base, *side, make_key(Table::kInode),
                        [&](const std::string& key, const StoredValue&, const StoredValue&) {
                          ids.insert(InodeId{key_number(key, 0)});
                        });
  }
  const std::array views{&base, &ours, &theirs};
  const AlignedSide base_side(metadata, base, views, ids);
  const AlignedSide our_side(metadata, ours, views, ids);
  const AlignedSide their_side(metadata, theirs, views, ids);

  MergeSides sides{base_side.view(), our_side.view(), their_side.view()};
  const auto note_change = [&](const std::string& key, const StoredValue& before,
                               const StoredValue& after) {
    const bool is_merged = is_tree_key(key) || table_of(key) == Table::kConflict;
    if (is_merged && !has_only_new_position(sides, {key, before}, {key, after})) {
      sides.changed.push_back(key);
    }
  };
  for_each_difference(sides.base, sides.ours, "", note_change);
  Merged merged = merge_trees(sides, options);
  merged.changes.insert(their_side.changes().begin(), their_side.changes().end());
  return merged;
}

// They are taken out, and come back as if they were new files of ours.
Merged name_incomplete(const Metadata& metadata, const CatalogView& tree,
                       const std::set<InodeId>& files, const MergeOptions& options) {
  Changes removal = removal_of(tree, with_companions(tree, files));
  Draft without(metadata, tree);
  MergeSides sides{*without, tree, *without};
  for (const auto& [key, value] : removal) {
    without.put({key, value});
    sides.changed.push_back(key);
  }
  Merged merged = merge_trees(sides, options);
  merged.changes.merge(removal);
  return merged;
}

}  // namespace strewfs
