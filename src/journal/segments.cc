#include "journal/segments.h"

#include <algorithm>
#include <filesystem>

#include "base/log.h"
#include "journal/sync_note.h"

namespace strewfs {
namespace {

// Zeros are written ahead only for a run of small syncs, since they double the bytes.
constexpr std::uint64_t kSyncsBeforeZeros = 32;
constexpr std::uint64_t kSmallSyncBytes = 64 * kKiB;
constexpr std::uint64_t kZerosAheadBytes = kMiB;

}  // namespace

Segments::Segments(Disk& disk, std::string state_directory, const Key& key, Random& random)
    : disk_(disk),
      state_directory_(std::move(state_directory)),
      directory_(journal_in(state_directory_)),
      key_(key),
      random_(random) {}

// A file that a power cut brought back would be taken for part of the new numbering, so the
// directory is synced. The note goes first, or it would speak of entries that are gone.
void Segments::take_over(const Unpublished& kept) {
  const Lock lock(mutex_);
  require(segments_.empty());
  std::error_code missing;
  if (!std::filesystem::exists(directory_, missing)) return;
  if (kept.segments.empty()) disk_.remove(sync_note_path(directory_));
  for (const SegmentFile& file : segments_in(directory_)) {
    next_number_ = file.number + 1;
    const auto is_it = [&](const Unpublished::Segment& other) {
      return other.file.path == file.path;
    };
    const auto found = std::ranges::find_if(kept.segments, is_it);
    if (found == kept.segments.end()) {
      disk_.remove(file.path);
      continue;
    }
    // What jobs changed in it goes out as the user's.
    segments_.push_back(
        {file.path, found->id, file.since, file.size_bytes, found->last_entry, found->last_entry});
    size_bytes_ += file.size_bytes;
  }
  remove_catalog_from_journal(disk_, directory_);
  disk_.sync_directory(directory_);
  update_stand_in(disk_, state_directory_);
}

std::optional<std::int64_t> Segments::since() const {
  const Lock lock(mutex_);
  return segments_.empty() ? std::nullopt : std::optional(segments_.front().since);
}

bool Segments::has_user_changes_after(std::uint64_t entry) const {
  const Lock lock(mutex_);
  return std::ranges::any_of(
      segments_, [&](const Segment& segment) { return segment.last_user_entry > entry; });
}

void Segments::begin(SegmentHeader header, std::int64_t since) {
  header.id = random_.draw<std::uint64_t>() | 1;
  header.after = header.published.user;
  if (const Lock lock(mutex_); !segments_.empty()) {
    header.previous = segments_.back().id;
    header.after = segments_.back().last_entry;
  }
  make_directories(directory_);
  open_path_ = std::make_shared<const std::string>(segment_path(directory_, next_number_++, since));
  writer_.emplace(disk_, *open_path_, key_, random_);
  sync_count_ = zeroed_end_ = 0;
  writer_->append(FrameKind::kHeader, as_bytes(to_wire(header)));
  begun_ = {.path = *open_path_, .id = header.id, .since = since, .file = writer_->file()};
}

void Segments::reserve(std::uint64_t size_bytes) {
  const std::uint64_t end = writer_->size_bytes() + size_bytes;
  if (end > reserved_end_) writer_->file()->reserve(end);
  reserved_end_ = std::max(reserved_end_, end);
  reserved_bytes_ = reserved_end_ - writer_->size_bytes();
}

Frame Segments::append_bytes(ByteView bytes) {
  return writer_->append(FrameKind::kBytes, bytes);
}

// A sync that only overwrites has no size or extent of the file to store as well. A reader takes
// zeros for the end.
void Segments::write_zeros_ahead() {
  const std::uint64_t end = writer_->size_bytes();
  if (sync_count_ < kSyncsBeforeZeros || end > sync_count_ * kSmallSyncBytes) return;
  const std::uint64_t from = std::max(zeroed_end_, end);
  const std::uint64_t to = std::min(end + kZerosAheadBytes, reserved_end_);
  if (from >= std::min(to, end + kSmallSyncBytes)) return;
  writer_->file()->write(from, Bytes(to - from));
  zeroed_end_ = to;
}

void Segments::end_group(const Group& group) {
  write_zeros_ahead();
  if (empty()) make_stand_in(disk_, state_directory_);
  writer_->append(FrameKind::kGroup, as_bytes(to_wire(group)));
  writer_->flush();
  reserved_bytes_ = reserved_end_ - std::min(reserved_end_, writer_->size_bytes());

  const Lock lock(mutex_);
  if (begun_.file) segments_.push_back(std::exchange(begun_, {}));
  Segment& segment = segments_.back();
  size_bytes_ += writer_->size_bytes() - std::exchange(segment.size_bytes, writer_->size_bytes());
  for (const JournalEntry& entry : group.entries) {
    segment.last_entry = entry.number;
    if (!entry.by_user.empty()) segment.last_user_entry = entry.number;
  }
}

void Segments::start_sync() {
  if (writer_) writer_->file()->start_sync();
}

void Segments::remove_quietly(const std::string& path) {
  try {
    disk_.remove(path);
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

void Segments::close() {
  if (!writer_) return;
  const std::shared_ptr<DiskFile> file = writer_->file();
  writer_.reset();
  reserved_bytes_ = reserved_end_ = 0;
  if (std::exchange(begun_, {}).file) {
    remove_quietly(*open_path_);
    if (empty()) update_stand_in(disk_, state_directory_);
    return;
  }
  const Lock lock(mutex_);
  segments_.back().file.reset();
  try {
    file->truncate(segments_.back().size_bytes);  // gives back what was reserved, or torn
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

void Segments::sync_files(const std::deque<Segment>& unsynced) {
  for (const Segment& segment : unsynced) {
    segment.file ? segment.file->sync() : disk_.open(segment.path, Disk::Mode::kUpdate)->sync();
  }
  if (std::ranges::all_of(unsynced, &Segment::is_name_synced)) return;
  disk_.sync_directory(directory_);
  if (!is_directory_synced_) disk_.sync_directory(state_directory_);  // and the stand-in's name
  is_directory_synced_ = true;
}

void Segments::sync() {
  const Lock syncing(syncing_);
  if (sync_failure_) throw Error(*sync_failure_);
  std::deque<Segment> unsynced;
  {
    const Lock lock(mutex_);
    for (auto segment = segments_.rbegin();
         segment != segments_.rend() && segment->last_entry > synced_entry_; ++segment) {
      unsynced.push_front(*segment);
    }
  }
  if (unsynced.empty()) return;
  try {
    sync_files(unsynced);
  } catch (const Error& error) {
    sync_failure_ = error;
    const Lock lock(mutex_);
    doubtful_entry_ = segments_.back().last_entry;
    throw;
  }
  synced_entry_ = unsynced.back().last_entry;
  ++sync_count_;
  note_synced(std::ranges::max(unsynced, {}, &Segment::last_user_entry).last_user_entry);
  const Lock lock(mutex_);
  for (Segment& segment : segments_) {
    segment.is_name_synced |= std::ranges::count(unsynced, segment.id, &Segment::id) > 0;
  }
}

void Segments::note_synced(std::uint64_t user_entry) {
  if (user_entry == 0) return;
  write_sync_note(disk_, sync_note_path(directory_), key_, user_entry, random_);
}

void Segments::drop_published(std::uint64_t user_entry, std::uint64_t job_entry) {
  const auto is_published = [&](const Segment& segment) {
    return segment.last_user_entry <= user_entry && segment.last_entry <= job_entry;
  };
  const Lock syncing(syncing_);
  Lock lock(mutex_);
  // What stays must begin at or before the user's first unpublished entry.
  const auto ends_later = [&](const Segment& segment) { return segment.last_entry > user_entry; };
  const auto kept = std::ranges::all_of(segments_, is_published)
                        ? segments_.end()
                        : std::ranges::find_if(segments_, ends_later);
  const std::vector<Segment> dropped(segments_.begin(), kept);
  // The open one names a predecessor, or a commit, that is about to be out of date.
  const bool is_open_outdated = kept == segments_.end();
  lock.unlock();
  if (is_open_outdated) close();
  if (dropped.empty()) return;

  if (is_open_outdated) remove_quietly(sync_note_path(directory_));
  for (const Segment& segment : dropped) {
    remove_quietly(segment.path);
    size_bytes_ -= segment.size_bytes;
  }
  lock.lock();
  segments_.erase(segments_.begin(), segments_.begin() + std::ssize(dropped));
  lock.unlock();
  if (dropped.back().last_entry >= doubtful_entry_) sync_failure_.reset();
  if (!is_open_outdated) return;
  is_directory_synced_ = false;
  update_stand_in(disk_, state_directory_);
}

}  // namespace strewfs
