#include "log/commit_view.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "base/log.h"

namespace strewfs {
namespace {

// A scan that has run through one part is likely to need the next ones.
constexpr std::size_t kPartsAhead = 4;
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

}  // namespace

// Those of a run's parts that have records, in key order.
class CommitView::IndexedRun {
 public:
  IndexedRun(PartCache& cache, const Run& run, const Part& part_zero) : cache_(cache) {
    for (const std::string& digest : part_zero.part_digests()) {
      parts_.push_back({run.part_name(parts_.size() + 1), digest});
    }
    if (part_zero.key_ranges().size() == parts_.size()) ranges_ = part_zero.key_ranges();
    while (ranges_.size() < parts_.size()) {
      const auto rest = std::span(parts_).subspan(ranges_.size());
      for (const auto& part : cache.get(rest.first(std::min(rest.size(), kPartsAhead)))) {
        add_range(*part);
      }
    }
    if (part_zero.size() == 0) return;
    parts_.push_back({run.part_name(0), run.digest});
    add_range(part_zero);
  }

  // The first part that has a key from `key` on.
  std::size_t seek(std::string_view key) const {
    const auto is_below = [&](const KeyRange& range) { return range.last < key; };
    return std::ranges::partition_point(ranges_, is_below) - ranges_.begin();
  }

  // Whether there is such a part, with a key below `to`.
  bool starts_below(std::size_t index, std::string_view to) const {
    return index < ranges_.size() && ranges_[index].first < to;
  }

  // If it must be fetched, some of the next ones that start below `ahead_to` come with it.
  std::shared_ptr<const Part> part(std::size_t index, std::string_view ahead_to = "") const {
    if (auto found = cache_.find(parts_[index])) return found;
    std::size_t count = 1;
    while (count < kPartsAhead && starts_below(index + count, ahead_to)) ++count;
    return cache_.get(std::span(parts_).subspan(index, count)).front();
  }

  // These two also give deletions.
  std::optional<Record> find(std::string_view key) const {
    const std::size_t index = seek(key);
    if (index == ranges_.size() || key < ranges_[index].first) return std::nullopt;
    const std::shared_ptr<const Part> found = part(index);
    const std::size_t place = found->lower_bound(key);
    if (place == found->size() || found->key(place) != key) return std::nullopt;
    return found->record(place);
  }

  std::optional<Record> last(std::string_view from, std::string_view to) const {
    std::size_t end = seek(to);
    if (starts_below(end, to)) ++end;
    if (end == 0 || ranges_[end - 1].last < from) return std::nullopt;
    const std::shared_ptr<const Part> found = part(end - 1);
    const std::size_t place = found->lower_bound(to);
    if (place == 0 || found->key(place - 1) < from) return std::nullopt;
    return found->record(place - 1);
  }

 private:
  void add_range(const Part& part) {
    if (part.size() == 0) fail(Fault::kCorrupt, "a part of a run is empty");
    ranges_.push_back({std::string(part.key(0)), std::string(part.key(part.size() - 1))});
  }

  PartCache& cache_;
  std::vector<Replicas::Wanted> parts_;
  std::vector<KeyRange> ranges_;
};

// Walks through one run's records in [from, to).
class CommitView::Cursor {
 public:
  Cursor(const IndexedRun& run, std::string_view from, std::string_view to)
      : run_(run), to_(to), part_index_(run.seek(from)) {
    if (!run.starts_below(part_index_, to)) return;
    part_ = run.part(part_index_);
    place_ = part_->lower_bound(from);
    settle();
  }

  bool done() const { return !part_; }
  std::string_view key() const { return key_; }
  Record record() const { return part_->record(place_); }

  void advance() {
    ++place_;
    settle();
  }

 private:
  void settle() {
    while (part_ && place_ == part_->size()) {
      part_ = run_.starts_below(++part_index_, to_) ? run_.part(part_index_, to_) : nullptr;
      place_ = 0;
    }
    if (!part_) return;
    key_ = part_->key(place_);
    if (key_ >= to_) part_.reset();
  }

  const IndexedRun& run_;
  std::string_view to_;
  std::size_t part_index_;
  std::shared_ptr<const Part> part_;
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
  for (const Run& run : runs) wanted.push_back({run.part_name(0), run.digest});
  auto opened = std::make_shared<Runs>();
  for (const auto& part_zero : parts_->get(wanted)) {
    opened->emplace_back(*parts_, runs[opened->size()], *part_zero);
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
