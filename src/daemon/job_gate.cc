#include "daemon/job_gate.h"

#include <stdexcept>
#include <utility>

#include "base/error.h"

namespace strewfs {
namespace {

constexpr Duration kReportInterval = std::chrono::milliseconds(200);

// No Error, so that no job takes it for the failure of one step and goes on.
class Interruption : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace

// A job's place at the gate, from its arrival to its end.
class JobGate::Turn {
 public:
  Turn(JobGate& gate, bool is_command) : gate_(gate), is_command_(is_command) {
    const Lock lock(gate_.mutex_);
    if (is_command_) ++gate_.commands_;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const Lock lock(gate_.mutex_);
    if (is_command_) --gate_.commands_;
    if (taken_) gate_.taken_ = false;
    gate_.freed_.notify_all();
  }

  // A command waits a little.
  bool take() {
    check();
    Lock lock(gate_.mutex_);
    if (gate_.taken_ && is_command_) {
      gate_.clock_.wait_until(gate_.freed_, lock, gate_.clock_.now() + kReportInterval);
    }
    taken_ = !std::exchange(gate_.taken_, true);
    return taken_;
  }

  void check() const {
    const Lock lock(gate_.mutex_);
    if (gate_.closed_) throw Interruption("the volume is being unmounted");
    if (!is_command_ && gate_.commands_ > 0) throw Interruption("a command comes first");
    if (!is_command_ && gate_.is_paused_) throw Interruption("the mount is paused");
  }

 private:
  JobGate& gate_;
  const bool is_command_;
  bool taken_ = false;
};

void JobGate::run_command(const Progress& progress, const Job& job) {
  Turn turn(*this, true);
  Instant next_report = Instant::min();
  const Progress report = [&](const std::string& text) {
    turn.check();
    if (!progress || clock_.now() < next_report) return;
    next_report = clock_.now() + kReportInterval;
    try {
      progress(text);
    } catch (const Error& error) {
      throw Interruption(error.what());
    }
  };
  try {
    while (!turn.take()) report("waiting for another job to finish");
    job(report);
  } catch (const Interruption& interruption) {
    fail(Fault::kFailed, "{}", interruption.what());
  }
}

bool JobGate::run_in_background(const Job& job) {
  Turn turn(*this, false);
  try {
    if (!turn.take()) return false;
    job([&](const std::string&) { turn.check(); });
    return true;
  } catch (const Interruption&) {
    return false;
  }
}

void JobGate::set_paused(bool is_paused) {
  const Lock lock(mutex_);
  is_paused_ = is_paused;
}

void JobGate::close() {
  const Lock lock(mutex_);
  closed_ = true;
}

}  // namespace strewfs
