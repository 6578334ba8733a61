#pragma once

#include <atomic>
#include <cstdint>

namespace strewfs {

// A program that waits for each answer sends its next request within microseconds, and waking a
// thread on a sleeping core costs more than most answers do. So one thread stays awake for a moment
// before it sleeps. It does so ever more rarely while that brings nothing, as on an idle mount or
// when the program needs the same core. Thread-safe.
class BusyPoller {
 public:
  // Call before a read of `device` that may block. Returns at once if another thread is watching.
  void watch(int device);
  void note_request() { requests_.fetch_add(1, std::memory_order_relaxed); }

 private:
  bool sees_request(int device) const;

  std::atomic<std::uint64_t> requests_ = 0;
  std::atomic_flag watching_;  // guards what follows
  int turns_to_skip_ = 0;
  int next_skip_ = 0;
};

}  // namespace strewfs
