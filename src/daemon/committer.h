#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>

#include "vfs/vfs.h"
#include "volume/log_writer.h"

namespace strewfs {

// Turns the filesystem's changes into commits. What fails to go out is kept, and goes with the
// next attempt. Thread-safe.
class Committer {
 public:
  Committer(Vfs& vfs, Uploader& uploader, LogWriter& log, Clock& clock);

  // Returns once every change made before the call is committed; concurrent callers share a
  // commit. While backends are unavailable it goes on trying for `patience`.
  void commit(Duration patience);
  // Commits if a change has waited for `interval`, or an attempt has failed.
  void commit_if_due(Duration interval);

  // Why the last attempt failed, if it did.
  std::optional<Error> failure() const;
  // All that is not committed, for the spool. No commit may follow.
  Cut take_backlog();

 private:
  void attempt();
  void lead(std::unique_lock<std::mutex>& lock);

  Vfs& vfs_;
  Uploader& uploader_;
  LogWriter& log_;
  Clock& clock_;
  Cut backlog_;  // belongs to the running attempt

  mutable std::mutex mutex_;
  std::condition_variable attempt_ended_;
  std::uint64_t started_ = 0;
  std::uint64_t ended_ = 0;
  std::uint64_t last_success_ = 0;
  std::optional<Error> failure_;
};

}  // namespace strewfs
