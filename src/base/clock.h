#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace strewfs {

using Duration = std::chrono::nanoseconds;
// Time since boot, suspension included: laptops sleep, and leases lapse meanwhile.
using Instant = std::chrono::time_point<std::chrono::steady_clock, Duration>;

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
  virtual Timestamp calendar() = 0;
  virtual void sleep_for(Duration duration) = 0;
  // Returns when `signal` is notified, at `deadline`, or spuriously.
  virtual void wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                          Instant deadline) = 0;
};

Clock& system_clock();

}  // namespace strewfs
