#include "daemon/pause.h"

#include "base/log.h"

namespace strewfs {
namespace {

constexpr Duration kQuietCheckInterval = std::chrono::milliseconds(50);

}  // namespace

// Takes back a count of `running_`.
class Pause::Running {
 public:
  explicit Running(Pause& pause) : pause_(pause) {}
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() {
    const Lock lock(pause_.mutex_);
    --pause_.running_;
  }

 private:
  Pause& pause_;
};

void Pause::set(std::optional<std::int64_t> since) {
  const Lock switching(switching_);
  {
    const Lock lock(mutex_);
    if (since_.has_value() == since.has_value()) return;
    since_ = since;
  }
  jobs_.set_paused(since.has_value());
  uploader_.set_paused(since.has_value());
  log::info("uploads and upkeep {}", since ? "are paused" : "go on");
}

void Pause::begin(const Progress& progress) {
  set(clock_.calendar().seconds);
  for (;; clock_.sleep_for(kQuietCheckInterval)) {
    const bool is_uploading = uploader_.has_uploads_from_before_pause();
    if (const Lock lock(mutex_); !since_ || (running_ == 0 && !is_uploading)) return;
    progress("paused; finishing what is under way");
  }
}

void Pause::end() {
  set(std::nullopt);
}

std::optional<std::int64_t> Pause::since() const {
  const Lock lock(mutex_);
  return since_;
}

bool Pause::run_unless_on(const std::function<void()>& work) {
  {
    const Lock lock(mutex_);
    if (since_) return false;
    ++running_;
  }
  const Running running(*this);
  work();
  return true;
}

}  // namespace strewfs
