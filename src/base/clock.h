#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace strewfs {

using Duration = std::chrono::nanoseconds;
// Time that the process has been awake. It stands still while the process is stopped or the machine
// is suspended, so that no timeout takes our own sleep for somebody else's silence.
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;
// Time since boot, every sleep included. It times what other machines time too, such as a lease.
struct SinceBoot {};
using Uptime = std::chrono::time_point<SinceBoot, Duration>;

// Calendar time, with the whole range of a file's timestamps.
struct Timestamp {
  std::int64_t seconds = 0;
  std::uint32_t nanoseconds = 0;

  auto operator<=>(const Timestamp&) const = default;
};

// The only door to time, so that a simulation can replace it. Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual Instant now() = 0;
  // The two agree on a clock whose process never sleeps.
  virtual Uptime uptime() { return Uptime(now().time_since_epoch()); }
  virtual Timestamp calendar() = 0;
  virtual void sleep_for(Duration duration) = 0;
  // Returns when `signal` is notified, at `deadline`, or spuriously.
  virtual void wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                          Instant deadline) = 0;
};

Clock& system_clock();

}  // namespace strewfs
