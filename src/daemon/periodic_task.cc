#include "daemon/periodic_task.h"

#include <algorithm>

#include "base/log.h"

namespace strewfs {
namespace {

constexpr Duration kPauseAfterFailure = std::chrono::seconds(1);

}  // namespace

Timer::Timer(std::string name, Duration interval, std::function<void()> chore)
    : name_(std::move(name)), interval_(interval), chore_(std::move(chore)) {}

Timer::~Timer() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  signal_.notify_all();
  thread_.reset();
}

void Timer::start() {
  thread_ = make_thread_pool(name_, 1, Shutdown::kJoin);
  thread_->submit([this] { run(); });
}

void Timer::run_once() {
  try {
    chore_();
    if (!last_failure_.empty()) log::info("{}: works again", name_);
    last_failure_.clear();
  } catch (const std::exception& failure) {
    if (last_failure_ != failure.what()) log::warning("{}: {}", name_, failure.what());
    last_failure_ = failure.what();
  }
}

void Timer::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    const bool failed = !last_failure_.empty();
    signal_.wait_for(lock, failed ? std::max(interval_, kPauseAfterFailure) : interval_,
                     [&] { return stopped_; });
    if (stopped_) return;
    lock.unlock();
    run_once();
    lock.lock();
  }
}

}  // namespace strewfs
