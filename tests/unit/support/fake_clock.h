#pragma once

#include <algorithm>
#include <atomic>

#include "base/clock.h"

namespace strewfs {

// Time that passes only when it is told to or waited for. For a Runtime that is not threaded.
class FakeClock final : public Clock {
 public:
  Instant now() override { return now_; }

  Timestamp calendar() override {
    constexpr std::int64_t kBootSeconds = 1'700'000'000;
    constexpr std::int64_t kBillion = 1'000'000'000;
    const std::int64_t nanoseconds = now().time_since_epoch().count();
    return {kBootSeconds + nanoseconds / kBillion,
            static_cast<std::uint32_t>(nanoseconds % kBillion)};
  }

  void sleep_for(Duration duration) override { now_ = now() + duration; }

  void wait_until(std::condition_variable& /*signal*/, std::unique_lock<std::mutex>& /*lock*/,
                  Instant deadline) override {
    now_ = std::max(now(), deadline);
  }

 private:
  std::atomic<Instant> now_ = Instant(std::chrono::hours(1));
};

}  // namespace strewfs
