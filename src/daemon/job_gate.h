#pragma once

#include <condition_variable>
#include <functional>

#include "base/clock.h"
#include "base/mutex.h"
#include "jobs/progress.h"

namespace strewfs {

// Lets one maintenance job run at a time. A job is ended through the Progress that it is given.
// Thread-safe.
class JobGate {
 public:
  using Job = std::function<void(const Progress&)>;

  explicit JobGate(Clock& clock) : clock_(clock) {}

  // Waits for its turn. `progress` hears a few reports a second at most.
  void run_command(const Progress& progress, const Job& job);
  // Runs only while no command wants to. False if it did not start, or had to give way.
  bool run_in_background(const Job& job);
  // During a pause, a background job gives way as it does to a command.
  void set_paused(bool is_paused);
  // Ends the running job at its next step, and lets no other start.
  void close();

 private:
  class Turn;

  Clock& clock_;
  Mutex mutex_;
  std::condition_variable freed_;
  bool taken_ GUARDED_BY(mutex_) = false;
  int commands_ GUARDED_BY(mutex_) = 0;  // running or waiting
  bool is_paused_ GUARDED_BY(mutex_) = false;
  bool closed_ GUARDED_BY(mutex_) = false;
};

}  // namespace strewfs
