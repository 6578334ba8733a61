#include "log/commit_view.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "log/blocks.h"

namespace strewfs {
namespace {

// A scan that has run through one block is likely to need the next ones. So are lookups that have
// come through this many in a row. They read ahead by some groups, within a share of the cache.
constexpr std::size_t kBlocksThatShowAWalk = 4;
constexpr std::size_t kMostGroupsAhead = 8;
constexpr std::size_t kCacheShareAhead = 8;
constexpr std::size_t kMostPartsAhead = 4;
// The windows, the one that is being read and the recent entries take this much together, for each
// entry that a window may have.
constexpr std::size_t kBytesForEachWindowEntry = 512;
constexpr std::size_t kLeastWindowEntries = 1024;
constexpr std::size_t kMaxWindows = 64;

// Keeps the first `count` by position. True if that left any out.
bool keep_first(std::vector<Entry>& entries, std::size_t count) {
  if (entries.size() <= count) return false;
  const auto end = entries.begin() + static_cast<std::ptrdiff_t>(count);
  std::ranges::nth_element(entries, end, {}, &Entry::position);
  entries.erase(end, entries.end());
  return true;
}

using Index = std::vector<IndexEntry>;

// The first entry that has a key from `key` on.
std::size_t seek(const Index& index, std::string_view key) {
  const auto is_below = [&](const IndexEntry& entry) { return entry.last < key; };
  return std::ranges::partition_point(index, is_below) - index.begin();
}

// Whether there is such an entry, with a key below `to`.
bool starts_below(const Index& index, std::size_t place, std::string_view to) {
  return place < index.size() && index[place].first < to;
}

// The last entry that has a key below `to`, unless it ends before `from`.
std::optional<std::size_t> seek_last(const Index& index, std::string_view from,
                                     std::string_view to) {
  std::size_t end = seek(index, to);
  if (starts_below(index, end, to)) ++end;
  return end == 0 || index[end - 1].last < from ? std::nullopt : std::optional(end - 1);
}

Replicas::Wanted root_of(const Run& run) {
  if (run.root.size == 0) return {run.part_name(0), run.digest};
  return {.name = run.part_name(0), .slices = {run.root}, .salt = run.salt};
}

}  // namespace

// Finds a run's blocks by their keys.
class CommitView::IndexedRun {
 public:
  IndexedRun(PartCache& cache, const Run& run, const LoadedSegment& root)
      : cache_(cache), run_(run), groups_(root.index()), salts_(root.fields().part_salts) {
    salts_.insert(salts_.begin(), run.root.size == 0 ? root.salt() : run.salt);
    if (groups_.empty()) list_whole_parts(root);
  }

  // The first block that has a key from `from` on; null unless it has one below `to`.
  SharedSegment first_block(std::string_view from, std::string_view to, bool reads_ahead) const {
    const std::size_t group = seek(groups_, from);
    if (!starts_below(groups_, group, to)) return nullptr;
    const SharedSegment blocks = blocks_of(group);
    const std::size_t block = seek(blocks->index(), from);
    if (!starts_below(blocks->index(), block, to)) return nullptr;
    return load(group, blocks->index(), block, reads_ahead ? to : "");
  }

  // These two also give deletions.
  std::optional<Record> find(std::string_view key) const {
    const SharedSegment found = first_block(key, std::string(key) + '\0', false);
    if (!found) return std::nullopt;
    const std::size_t place = found->lower_bound(key);
    if (place == found->size() || found->key(place) != key) return std::nullopt;
    return found->record(place);
  }

  std::optional<Record> last(std::string_view from, std::string_view to) const {
    const std::optional<std::size_t> group = seek_last(groups_, from, to);
    if (!group) return std::nullopt;
    const SharedSegment blocks = blocks_of(*group);
    const std::optional<std::size_t> block = seek_last(blocks->index(), from, to);
    if (!block) return std::nullopt;
    const SharedSegment found = load(*group, blocks->index(), *block, "");
    const std::size_t place = found->lower_bound(to);
    if (place == 0 || found->key(place - 1) < from) return std::nullopt;
    return found->record(place - 1);
  }

 private:
  using Requests = std::vector<Replicas::Wanted>;

  // Makes one group of the parts. Their slices have no size, and their objects' digests.
  void list_whole_parts(const LoadedSegment& root) {
    Index parts;
    const auto add = [&](const LoadedSegment& part, std::uint32_t number,
                         const std::string& digest) {
      if (part.size() == 0) fail(Fault::kCorrupt, "a part of a run is empty");
      parts.push_back({std::string(part.key(0)),
                       std::string(part.key(part.size() - 1)),
                       number,
                       {.digest = digest}});
    };
    const std::vector<std::string>& digests = root.fields().part_digests;
    while (parts.size() < digests.size()) {
      Requests next;
      for (std::size_t i = parts.size(); i < digests.size() && next.size() < kMostPartsAhead; ++i) {
        next.push_back({run_.part_name(i + 1), digests[i]});
      }
      for (const SharedSegment& part : cache_.get(next))
        add(*part, parts.size() + 1, digests[parts.size()]);
    }
    if (root.size() > 0) add(root, 0, run_.digest);
    if (parts.empty()) return;
    groups_.push_back({parts.front().first, parts.back().last});
    whole_parts_ = std::make_shared<const LoadedSegment>(Segment{.index = std::move(parts)});
  }

  // `entry` lies in the part of `group`, unless it names another.
  Replicas::Wanted request_for(std::size_t group, const IndexEntry& entry) const {
    const std::uint32_t part = entry.part != 0 ? entry.part : groups_[group].part;
    if (entry.slice.size == 0) return {run_.part_name(part), entry.slice.digest};
    if (part >= salts_.size()) fail(Fault::kCorrupt, "an index names a part that its run lacks");
    return {.name = run_.part_name(part), .slices = {entry.slice}, .salt = salts_[part]};
  }

  SharedSegment blocks_of(std::size_t group) const {
    if (whole_parts_) return whole_parts_;
    if (SharedSegment found = cache_.find(groups_[group].slice.digest)) return found;
    return cache_.get(Requests{request_for(group, groups_[group])}).front();
  }

  // If the block must be fetched, some of the next ones that start below `ahead_to` come with it.
  SharedSegment load(std::size_t group, const Index& blocks, std::size_t block,
                     std::string_view ahead_to) const {
    if (SharedSegment found = cache_.find(blocks[block].slice.digest)) return found;
    const std::string to = ahead_to.empty() && ends_a_walk(group, blocks, block)
                               ? end_of_prefix(blocks[block].last.substr(0, 1))
                               : std::string(ahead_to);
    Requests requests{request_for(group, blocks[block])};
    if (add_blocks(requests, group, blocks, block + 1, to)) add_groups(requests, group + 1, to);
    return cache_.get(requests).front();
  }

  // Whether the blocks just before this one are all at hand.
  bool ends_a_walk(std::size_t group, const Index& blocks, std::size_t block) const {
    std::size_t count = 0;
    const auto count_back = [&](const Index& index, std::size_t end) {
      for (; end > 0 && count < kBlocksThatShowAWalk && cache_.find(index[end - 1].slice.digest);
           --end)
        ++count;
    };
    count_back(blocks, block);
    if (count == block && group > 0) {
      const SharedSegment before = cache_.find(groups_[group - 1].slice.digest);
      if (before) count_back(before->index(), before->index().size());
    }
    return count == kBlocksThatShowAWalk;
  }

  // Adds those from `block` on that start below `to`, up to one that is at hand. Blocks of one part
  // share a request. True if it came to the group's end.
  bool add_blocks(Requests& requests, std::size_t group, const Index& blocks, std::size_t block,
                  std::string_view to) const {
    for (; starts_below(blocks, block, to) && !cache_.find(blocks[block].slice.digest); ++block) {
      Replicas::Wanted next = request_for(group, blocks[block]);
      if (next.name == requests.back().name) {
        requests.back().slices.push_back(blocks[block].slice);
      } else if (requests.size() < kMostPartsAhead) {
        requests.push_back(std::move(next));
      } else {
        break;
      }
    }
    return block == blocks.size();
  }

  void add_groups(Requests& requests, std::size_t group, std::string_view to) const {
    const std::size_t count = std::min<std::size_t>(
        cache_.max_bytes() / kCacheShareAhead / kRunGroupBytes, kMostGroupsAhead);
    Requests groups;
    for (std::size_t next = group; groups.size() < count && starts_below(groups_, next, to);
         ++next) {
      groups.push_back(request_for(next, groups_[next]));
    }
    for (const SharedSegment& blocks : cache_.get(groups)) {
      if (!add_blocks(requests, group++, blocks->index(), 0, to)) return;
    }
  }

  PartCache& cache_;
  Run run_;
  Index groups_;
  std::vector<std::string> salts_;  // by part
  SharedSegment whole_parts_;       // the only group of a run that has no index
};

// Walks through one run's records in [from, to).
class CommitView::Cursor {
 public:
  Cursor(const IndexedRun& run, std::string_view from, std::string_view to) : run_(run), to_(to) {
    enter_block(from, false);
  }

  bool done() const { return !block_; }
  std::string_view key() const { return key_; }
  Record record() const { return block_->record(place_); }

  void advance() {
    if (++place_ == block_->size()) {
      enter_block(std::string(key_) + '\0', true);
    } else {
      settle();
    }
  }

 private:
  void enter_block(std::string_view from, bool reads_ahead) {
    block_ = run_.first_block(from, to_, reads_ahead);
    if (!block_) return;
    place_ = block_->lower_bound(from);
    if (place_ == block_->size()) fail(Fault::kCorrupt, "a run's index does not fit its records");
    settle();
  }

  void settle() {
    key_ = block_->key(place_);
    if (key_ >= to_) block_.reset();
  }

  const IndexedRun& run_;
  std::string_view to_;
  SharedSegment block_;
  std::size_t place_ = 0;
  std::string_view key_;
};

CommitView::CommitView(std::shared_ptr<PartCache> parts, const Commit& commit,
                       std::uint64_t memory_bytes)
    : parts_(std::move(parts)),
      runs_(commit.runs),
      fallback_(commit.fallback),
      max_entries_(std::max(kLeastWindowEntries, memory_bytes / kBytesForEachWindowEntry)) {}

std::shared_ptr<const CommitView::Runs> CommitView::open_runs(bool by_fallback) const {
  std::vector<Run> runs(runs_.rbegin(), runs_.rend());
  if (by_fallback) {
    runs.pop_back();
    runs.insert(runs.end(), fallback_.rbegin(), fallback_.rend());
  }
  std::vector<Replicas::Wanted> wanted;
  for (const Run& run : runs) wanted.push_back(root_of(run));
  auto opened = std::make_shared<Runs>();
  for (const SharedSegment& root : parts_->get(wanted)) {
    opened->emplace_back(*parts_, runs[opened->size()], *root);
  }
  return opened;
}

auto CommitView::with_runs(const auto& read) const {
  Lock lock(mutex_);
  std::shared_ptr<const Runs> runs = opened_;
  const bool is_on_fallback = is_on_fallback_;
  lock.unlock();
  try {
    if (!runs) {
      runs = open_runs(false);
      const Lock opening(mutex_);
      if (!opened_) opened_ = runs;
    }
    return read(*runs);
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt || is_on_fallback || fallback_.empty()) throw;
    runs = open_runs(true);
    auto result = read(*runs);
    log::warning("{}; trying the checkpoint before", error.what());
    const Lock falling_back(mutex_);
    opened_ = runs;
    is_on_fallback_ = true;
    return result;
  }
}

std::optional<std::string> CommitView::get(std::string_view key) const {
  const Record found = with_runs([&](const Runs& runs) {
    for (const IndexedRun& run : runs) {
      if (std::optional<Record> record = run.find(key)) return std::move(*record);
    }
    return Record();
  });
  if (found.value && table_of(key) == Table::kEntry) remember(to_entry(found));
  return found.value;
}

std::vector<Record> CommitView::scan_range(std::string_view from, std::string_view to,
                                           std::size_t limit) const {
  if (from >= to || limit == 0) return {};
  return with_runs([&](const Runs& runs) {
    std::list<Cursor> cursors;
    for (const IndexedRun& run : runs) cursors.emplace_back(run, from, to);
    std::vector<Record> records;
    for (;;) {
      cursors.remove_if([](const Cursor& cursor) { return cursor.done(); });
      if (cursors.empty()) return records;
      // Among equal keys this is the first, and so the newest.
      const Record record = std::ranges::min_element(cursors, {}, &Cursor::key)->record();
      if (record.value) records.push_back(record);
      if (records.size() == limit) return records;
      for (Cursor& cursor : cursors) {
        if (cursor.key() == record.key) cursor.advance();
      }
    }
  });
}

std::optional<Record> CommitView::last(std::string_view from, std::string_view to) const {
  if (from >= to) return std::nullopt;
  return with_runs([&](const Runs& runs) {
    for (std::string end(to);;) {
      std::optional<Record> best;
      for (const IndexedRun& run : runs) {
        std::optional<Record> record = run.last(from, end);
        if (record && (!best || record->key > best->key)) best = std::move(record);
      }
      if (!best || best->value) return best;
      end = best->key;
    }
  });
}

CommitView::Window CommitView::read_window(InodeId parent, std::uint64_t after_position) const {
  Window window{parent, after_position};
  const auto trim = [&] {
    if (keep_first(window.entries, max_entries_)) window.reaches_end = false;
  };
  for_each(make_key(Table::kEntry, parent), [&](const Record& record) {
    Entry entry = to_entry(record);
    if (entry.position > after_position) window.entries.push_back(std::move(entry));
    if (window.entries.size() > max_entries_ * 3 / 2) trim();
  });
  trim();
  std::ranges::sort(window.entries, {}, &Entry::position);
  window.entries.shrink_to_fit();
  return window;
}

std::shared_ptr<const CommitView::Window> CommitView::window_after(InodeId parent,
                                                                   std::uint64_t position) const {
  Lock lock(mutex_);
  const auto found = std::ranges::find_if(windows_, [&](const auto& window) {
    return window->parent == parent && window->after_position <= position &&
           (window->reaches_end || position < window->entries.back().position);
  });
  if (found != windows_.end()) {
    windows_.splice(windows_.begin(), windows_, found);
    return windows_.front();
  }
  lock.unlock();
  auto window = std::make_shared<const Window>(read_window(parent, position));
  lock.lock();
  windows_.push_front(window);
  std::size_t count = 0;
  for (const auto& kept : windows_) count += kept->entries.size();
  while (count > 2 * max_entries_ || windows_.size() > kMaxWindows) {
    count -= windows_.back()->entries.size();
    windows_.pop_back();
  }
  return window;
}

std::vector<Entry> CommitView::entries(InodeId parent, std::uint64_t after_position,
                                       std::size_t limit) const {
  std::vector<Entry> entries;
  while (entries.size() < limit) {
    const std::shared_ptr<const Window> window = window_after(parent, after_position);
    auto next = std::ranges::upper_bound(window->entries, after_position, {}, &Entry::position);
    for (; next != window->entries.end() && entries.size() < limit; ++next) {
      remember(entries.emplace_back(*next));
      after_position = next->position;
    }
    if (window->reaches_end) break;
  }
  return entries;
}

void CommitView::remember(const Entry& entry) const {
  const Lock lock(mutex_);
  RecentEntries& recent = S_ISDIR(entry.type) ? directories_ : files_;
  if (recent.newer.size() > max_entries_ / 2) recent.older = std::exchange(recent.newer, {});
  recent.newer.try_emplace(entry.inode, entry);
}

std::optional<Entry> CommitView::entry_of(InodeId id) const {
  if (id == InodeId::kRoot) return std::nullopt;
  {
    const Lock lock(mutex_);
    for (const auto* recent :
         {&directories_.newer, &directories_.older, &files_.newer, &files_.older}) {
      if (const auto found = recent->find(id); found != recent->end()) return found->second;
    }
  }
  // Whoever asks for one is likely to ask for the directories above it, and for others.
  std::optional<Entry> found;
  for_each(make_key(Table::kEntry), [&](const Record& record) {
    Entry entry = to_entry(record);
    if (S_ISDIR(entry.type)) remember(entry);
    if (!found && entry.inode == id) found = std::move(entry);
  });
  if (found) remember(*found);
  return found;
}

std::optional<std::string> SnapshotView::get(std::string_view key) const {
  return (key < make_key(Table::kInode) ? volume_ : tree_)->get(key);
}

std::vector<Record> SnapshotView::scan_range(std::string_view from, std::string_view to,
                                             std::size_t limit) const {
  const std::string border = make_key(Table::kInode);
  std::vector<Record> records =
      volume_->scan_range(from, std::min<std::string_view>(to, border), limit);
  std::ranges::move(
      tree_->scan_range(std::max<std::string_view>(from, border), to, limit - records.size()),
      std::back_inserter(records));
  return records;
}

std::optional<Record> SnapshotView::last(std::string_view from, std::string_view to) const {
  const std::string border = make_key(Table::kInode);
  std::optional<Record> record = tree_->last(std::max<std::string_view>(from, border), to);
  return record ? record : volume_->last(from, std::min<std::string_view>(to, border));
}

}  // namespace strewfs
