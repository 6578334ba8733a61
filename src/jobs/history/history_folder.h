#pragma once

#include <map>

#include "jobs/history/snapshot_table.h"
#include "jobs/history/tree_views.h"

namespace strewfs {

// The folder .strewfs-history as a catalog: the trees of all snapshots, each with inode numbers of
// its own, over the live catalog's stripes. The folder exists while the volume has a snapshot or
// keeps history.
//
// Such a number is made of a tree's slot, the slot of a block of real inode numbers, and the place
// in that block. A mount draws its inode numbers in a row, so there are few blocks, and a number
// stays the same until the unmount though nothing is kept for each file.
//
// A scan stays within one inode. The caller holds no view of the live catalog. Thread-safe.
class HistoryFolder final : public CatalogView {
 public:
  explicit HistoryFolder(const Metadata& metadata) : metadata_(metadata), trees_(metadata) {}

  std::optional<std::string> get(std::string_view key) const override;
  std::vector<Record> scan_range(std::string_view from, std::string_view to,
                                 std::size_t limit) const override;
  std::optional<Record> last(std::string_view from, std::string_view to) const override;
  std::vector<Entry> entries(InodeId parent, std::uint64_t after_position,
                             std::size_t limit) const override;
  std::optional<Entry> entry_of(InodeId id) const override;

 private:
  // Numbers its keys from 1 on, as they come.
  template <typename Key>
  struct Slots {
    std::uint64_t slot_of(const Key& key, int bits);
    std::map<Key, std::uint64_t> slots;
    std::vector<Key> keys;
  };

  // What a number stands for.
  struct Node {
    InodeId id{};
    Snapshot snapshot;
    std::shared_ptr<const CatalogView> tree;
    InodeId inode{};  // in that tree

    std::string key_in_tree(std::string_view key) const;
    std::string end_in_tree(std::string_view from, std::string_view to) const;
  };

  std::optional<Inode> own_inode() const;
  Entry entry_for(const Snapshot& snapshot) const;
  // Refuses with ESTALE once its snapshot is deleted.
  Node locate(InodeId id) const;
  // The number of `inode`, in the tree that `neighbour` lies in.
  InodeId number_beside(InodeId neighbour, InodeId inode) const;
  Entry renumbered(const Node& node, Entry entry) const;
  Record renumbered(const Node& node, Record record) const;

  const Metadata& metadata_;
  mutable TreeViews trees_;
  mutable Mutex mutex_;
  // By name and time, since a name may be used again.
  mutable Slots<std::pair<std::string, Timestamp>> snapshots_ GUARDED_BY(mutex_);
  mutable Slots<std::uint64_t> blocks_ GUARDED_BY(mutex_);
};

}  // namespace strewfs
