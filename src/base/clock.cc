#include "base/clock.h"

#include <ctime>
#include <thread>

namespace strewfs {
namespace {

timespec read_clock(clockid_t id) {
  timespec time{};
  clock_gettime(id, &time);
  return time;
}

class SystemClock final : public Clock {
 public:
  Instant now() override {
    const timespec time = read_clock(CLOCK_BOOTTIME);
    return Instant(std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec));
  }

  Timestamp calendar() override {
    const timespec time = read_clock(CLOCK_REALTIME);
    return {time.tv_sec, static_cast<std::uint32_t>(time.tv_nsec)};
  }

  void sleep_for(Duration duration) override { std::this_thread::sleep_for(duration); }

  void wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                  Instant deadline) override {
    signal.wait_for(lock, deadline - now());
  }
};

}  // namespace

Clock& system_clock() {
  static auto* const clock = new SystemClock;  // never destroyed: abandoned threads still ask it
  return *clock;
}

}  // namespace strewfs
