#pragma once

#include <optional>

#include "tests/unit/support/fake_clock.h"

namespace strewfs::simulation {

// The world's time. Its calendar stands still during a file operation, so that the model reads the
// same time as the filesystem.
class HeldClock final : public Clock {
 public:
  Instant now() override { return time_.now(); }
  Timestamp calendar() override {
    const Timestamp time = time_.calendar();
    return held.value_or(Timestamp{time.seconds + ahead.count(), time.nanoseconds});
  }
  void sleep_for(Duration duration) override { time_.sleep_for(duration); }
  void wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                  Instant deadline) override {
    time_.wait_until(signal, lock, deadline);
  }

  std::optional<Timestamp> held;
  std::chrono::seconds ahead{};  // of the true time

 private:
  FakeClock time_;
};

// One machine's time. Its `now` leaves out the pauses, through which uptime and calendar go on.
class MachineClock final : public Clock {
 public:
  explicit MachineClock(Clock& world) : world_(world) {}

  Instant now() override { return world_.now() - paused_; }
  Uptime uptime() override { return world_.uptime(); }
  Timestamp calendar() override { return world_.calendar(); }
  void sleep_for(Duration duration) override { world_.sleep_for(duration); }
  void wait_until(std::condition_variable& signal, std::unique_lock<std::mutex>& lock,
                  Instant deadline) override {
    world_.wait_until(signal, lock, std::min(deadline, Instant::max() - paused_) + paused_);
  }

  // The machine has not been awake for this much of the time that has just passed.
  void leave_out(Duration pause) { paused_ += pause; }

 private:
  Clock& world_;
  Duration paused_{};
};

}  // namespace strewfs::simulation
