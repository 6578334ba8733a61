#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "base/mutex.h"
#include "daemon/job_gate.h"
#include "stripe/write/uploader.h"

namespace strewfs {

// A pause stops all that a mount sends by itself: timed commits, stripes that have filled, and
// upkeep. Whatever somebody waits for still goes out, since the wait would otherwise never end: a
// command, and under `durability: backends` an fsync or a write that finds memory full. The lease
// is kept. Thread-safe.
class Pause {
 public:
  Pause(Clock& clock, Uploader& uploader, JobGate& jobs)
      : clock_(clock), uploader_(uploader), jobs_(jobs) {}

  // It takes effect at once, and returns when what was under way has ended.
  void begin(const Progress& progress);
  void end();
  // In seconds since 1970; nothing unless it is on.
  std::optional<std::int64_t> since() const;
  bool is_on() const { return since().has_value(); }

  // For a timer's work. False, without running it, during a pause.
  bool run_unless_on(const std::function<void()>& work);

 private:
  class Running;

  void set(std::optional<std::int64_t> since);

  Clock& clock_;
  Uploader& uploader_;
  JobGate& jobs_;

  Mutex switching_;  // keeps the uploader and the gate in step with `since_`
  mutable Mutex mutex_;
  std::optional<std::int64_t> since_ GUARDED_BY(mutex_);
  int running_ GUARDED_BY(mutex_) = 0;
};

}  // namespace strewfs
