#pragma once

#include <linux/fuse.h>

#include <atomic>
#include <cstdint>
#include <thread>

namespace strewfs {

// Speeds up a program that waits for each answer, and sends its next request within microseconds.
//
// Waking a thread on a sleeping core costs more than most answers do. So one thread stays awake for
// a moment before it sleeps. It does so ever more rarely while that brings nothing, as on an idle
// mount or when the program needs the same core.
//
// With each request the kernel also wakes a thread that sleeps on the device, only for that to find
// nothing. So during a *streak* of requests from one program, the thread that took the last takes
// the next, and the others *stand back*. They return within moments of the streak's end or pause,
// so a request that blocks holds up no other for long. Thread-safe.
class BusyPoller {
 public:
  // Call before a read of `device` that may block. It may sleep, with nothing to clean up.
  void watch(int device);
  // Call on the thread that has read the request.
  void note_request(const fuse_in_header& request);

 private:
  void stay_awake(int device);
  bool sees_request(int device) const;
  void stand_back() const;

  std::atomic<std::uint64_t> requests_ = 0;
  std::atomic<std::uint64_t> streak_start_ = 0;  // in `requests_`
  std::atomic<std::uint32_t> last_caller_ = 0;
  std::atomic<std::thread::id> last_reader_;
  std::atomic_flag watching_;  // guards what follows
  int turns_to_skip_ = 0;
  int next_skip_ = 0;
};

}  // namespace strewfs
