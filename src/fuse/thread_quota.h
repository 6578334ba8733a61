#pragma once

#include <deque>
#include <functional>

#include "base/mutex.h"

namespace strewfs {

// Bounds how many of the kernel's threads one kind of slow request can hold, so that the others
// stay free for `ls` and `df`. Thread-safe.
class ThreadQuota {
 public:
  explicit ThreadQuota(int threads) : free_places_(threads) {}

  // Runs `job` at once if there is a place, and else leaves it to the next thread that finishes
  // one. A job must not throw.
  void run(std::function<void()> job);

 private:
  Mutex mutex_;
  int free_places_ GUARDED_BY(mutex_);
  std::deque<std::function<void()>> waiting_ GUARDED_BY(mutex_);
};

}  // namespace strewfs
