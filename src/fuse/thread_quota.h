#pragma once

#include <deque>
#include <functional>
#include <mutex>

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
  std::mutex mutex_;
  int free_places_;
  std::deque<std::function<void()>> waiting_;
};

}  // namespace strewfs
