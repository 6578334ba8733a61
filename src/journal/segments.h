#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "journal/format.h"
#include "journal/frames.h"
#include "journal/journal_reader.h"

namespace strewfs {

// The files of the journal that is being written. Only the newest takes frames, and only if this
// process made it. The oldest go once all in them is published.
//
// `sync` and the sizes are thread-safe. The caller makes the other calls one at a time.
class Segments {
 public:
  Segments(Disk& disk, std::string state_directory, const Key& key, Random& random);

  // Removes every file but those of `kept`, and goes on from them.
  void take_over(const Unpublished& kept);

  bool empty() const { return size_bytes_ == 0; }
  std::uint64_t size_bytes() const { return size_bytes_; }
  // What `reserve` has left for further frames.
  std::uint64_t reserved_bytes() const { return reserved_bytes_; }
  // When the oldest change in them was made.
  std::optional<std::int64_t> since() const;
  // Whether the user's changes in them go beyond that entry.
  bool has_user_changes_after(std::uint64_t entry) const;

  // Whether one takes frames. If not, `begin` makes one, and fills in where it stands.
  bool is_open() const { return writer_.has_value(); }
  void begin(SegmentHeader header, std::int64_t since);
  std::uint64_t open_bytes() const { return writer_ ? writer_->size_bytes() : 0; }
  const std::shared_ptr<const std::string>& open_path() const { return open_path_; }
  // Sets room aside on the disk for so many more bytes.
  void reserve(std::uint64_t size_bytes);
  // The first adds to a group, and the second writes it. After a failure, call `close`.
  Frame append_bytes(ByteView bytes);
  void end_group(const Group& group);
  // Starts writing back what the next `sync` would wait for.
  void start_sync();
  // The open one takes no more frames.
  void close();

  // Makes every group so far durable. Callers share a sync. Once one has failed, every one does
  // until all that it should have covered is published.
  void sync();
  // Removes those that a commit has, which reaches so far into the user's entries and the jobs'.
  void drop_published(std::uint64_t user_entry, std::uint64_t job_entry);

 private:
  struct Segment {
    std::string path;
    std::uint64_t id = 0;
    std::int64_t since = 0;
    std::uint64_t size_bytes = 0;
    std::uint64_t last_entry = 0;
    std::uint64_t last_user_entry = 0;
    std::shared_ptr<DiskFile> file;  // while it takes frames
    bool is_name_synced = false;
  };

  void write_zeros_ahead();
  void sync_files(const std::deque<Segment>& unsynced) REQUIRES(syncing_);
  void note_synced(std::uint64_t user_entry);
  void remove_quietly(const std::string& path);

  Disk& disk_;
  const std::string state_directory_;
  const std::string directory_;
  const Key key_;
  Random& random_;

  std::optional<FrameWriter> writer_;
  std::shared_ptr<const std::string> open_path_;
  Segment begun_;  // the open one, until it has a group
  std::uint64_t reserved_end_ = 0;
  std::uint64_t zeroed_end_ = 0;
  std::atomic<std::uint64_t> sync_count_ = 0;  // since the open one was begun
  std::uint64_t next_number_ = 1;
  std::atomic<std::uint64_t> size_bytes_ = 0;
  std::atomic<std::uint64_t> reserved_bytes_ = 0;

  Mutex syncing_ ACQUIRED_BEFORE(mutex_);  // held across a sync, and while files are removed
  bool is_directory_synced_ GUARDED_BY(syncing_) = false;
  std::uint64_t synced_entry_ GUARDED_BY(syncing_) = 0;
  std::optional<Error> sync_failure_ GUARDED_BY(syncing_);
  std::uint64_t doubtful_entry_ GUARDED_BY(syncing_) = 0;  // the last that the failure may cost

  mutable Mutex mutex_;
  std::deque<Segment> segments_ GUARDED_BY(mutex_);  // those with a group, oldest first
};

}  // namespace strewfs
