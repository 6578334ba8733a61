#pragma once

#include <list>
#include <memory>
#include <unordered_map>

#include "base/mutex.h"
#include "log/part_cache.h"
#include "meta/catalog_view.h"

// Reads a commit where it lies, with no copy of its catalog.
//
// A lookup goes through the runs, newest first, and fetches at most one group and one block of each
// (blocks.h). A scan merges a cursor over each, and reads ahead. A run of format 1 has no index,
// and is read through once to make one, in which each part stands for a block.
//
// Runs are sorted by key alone. A listing by position therefore reads the whole directory, and the
// way from an inode to its name all entries. The view remembers enough of both that a walk over the
// tree does neither twice.
namespace strewfs {

// Throws as Replicas::get does: kCorrupt once the writer has trimmed the commit's runs. If the
// checkpoint turns out to be lost, it goes on from the one before. It holds no lock while it
// fetches. Thread-safe.
class CommitView final : public CatalogView {
 public:
  // Fetches nothing yet. Besides the parts, it takes about `memory_bytes` at most.
  CommitView(std::shared_ptr<PartCache> parts, const Commit& commit, std::uint64_t memory_bytes);

  std::optional<std::string> get(std::string_view key) const override;
  std::vector<Record> scan_range(std::string_view from, std::string_view to,
                                 std::size_t limit) const override;
  std::optional<Record> last(std::string_view from, std::string_view to) const override;
  std::vector<Entry> entries(InodeId parent, std::uint64_t after_position,
                             std::size_t limit) const override;
  std::optional<Entry> entry_of(InodeId id) const override;

 private:
  class IndexedRun;
  class Cursor;
  using Runs = std::vector<IndexedRun>;  // newest first
  // A directory's first entries after a position, by position.
  struct Window {
    InodeId parent{};
    std::uint64_t after_position = 0;
    std::vector<Entry> entries;
    bool reaches_end = true;
  };
  // Entries by their inode. When `newer` is full, it takes the place of `older`.
  struct RecentEntries {
    std::unordered_map<InodeId, Entry> newer;
    std::unordered_map<InodeId, Entry> older;
  };

  auto with_runs(const auto& read) const;
  std::shared_ptr<const Runs> open_runs(bool by_fallback) const;
  std::shared_ptr<const Window> window_after(InodeId parent, std::uint64_t position) const;
  Window read_window(InodeId parent, std::uint64_t after_position) const;
  void remember(const Entry& entry) const;

  const std::shared_ptr<PartCache> parts_;
  const std::vector<Run> runs_;
  const std::vector<Run> fallback_;
  const std::size_t max_entries_;  // in a window

  mutable Mutex mutex_;
  mutable std::shared_ptr<const Runs> opened_ GUARDED_BY(mutex_);
  mutable bool is_on_fallback_ GUARDED_BY(mutex_) = false;
  mutable std::list<std::shared_ptr<const Window>> windows_ GUARDED_BY(mutex_);  // last used first
  mutable RecentEntries directories_ GUARDED_BY(mutex_);
  mutable RecentEntries files_ GUARDED_BY(mutex_);
};

// A snapshot's file tree over the volume's own tables of a later commit, since its stripes may have
// been encoded anew. As thread-safe as the two.
class SnapshotView final : public CatalogView {
 public:
  SnapshotView(std::shared_ptr<const CatalogView> volume, std::shared_ptr<const CatalogView> tree)
      : volume_(std::move(volume)), tree_(std::move(tree)) {}

  std::optional<std::string> get(std::string_view key) const override;
  std::vector<Record> scan_range(std::string_view from, std::string_view to,
                                 std::size_t limit) const override;
  std::optional<Record> last(std::string_view from, std::string_view to) const override;
  std::vector<Entry> entries(InodeId parent, std::uint64_t after_position,
                             std::size_t limit) const override {
    return tree_->entries(parent, after_position, limit);
  }
  std::optional<Entry> entry_of(InodeId id) const override { return tree_->entry_of(id); }

 private:
  const std::shared_ptr<const CatalogView> volume_;
  const std::shared_ptr<const CatalogView> tree_;
};

}  // namespace strewfs
