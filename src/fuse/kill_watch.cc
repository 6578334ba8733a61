#include "fuse/kill_watch.h"

#include <charconv>
#include <csignal>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace strewfs {
namespace {

constexpr std::chrono::milliseconds kLookInterval{50};

// One of the masks in /proc/PID/status, in which signal n is bit n - 1.
std::uint64_t signal_mask(std::string_view status, std::string_view name) {
  std::uint64_t mask = 0;
  for (const std::string_view line : split(status, '\n')) {
    if (!line.starts_with(name)) continue;
    const std::string_view digits = trim(line.substr(name.size()));
    std::from_chars(digits.begin(), digits.end(), mask, 16);
  }
  return mask;
}

// False if that cannot be told, as for a thread in another namespace.
bool is_dying(pid_t thread) {
  std::string status;
  try {
    status = read_file(fmt::format("/proc/{}/status", thread), kMiB);
  } catch (const Error&) {
    return false;
  }
  std::uint64_t harmless = signal_mask(status, "SigBlk:") | signal_mask(status, "SigIgn:") |
                           signal_mask(status, "SigCgt:");
  for (const int signal :
       {SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU}) {
    harmless |= std::uint64_t{1} << (signal - 1);
  }
  return ((signal_mask(status, "SigPnd:") | signal_mask(status, "ShdPnd:")) & ~harmless) != 0;
}

}  // namespace

KillWatch::Wait::Wait(KillWatch& watch, fuse_req_t request) : watch_(watch), request_(request) {
  const Lock lock(watch.mutex_);
  place_ = watch.waits_.insert(watch.waits_.end(), this);
  watch.is_busy_ = true;
  if (std::exchange(watch.is_asleep_, false)) watch.wake_.notify_one();
}

bool KillWatch::Wait::end() {
  if (!std::exchange(has_ended_, true)) {
    const Lock lock(watch_.mutex_);
    watch_.waits_.erase(place_);
  }
  return request_ != nullptr;
}

KillWatch::KillWatch() : thread_(make_thread_pool("kill watch", 1, Shutdown::kJoin)) {
  thread_->submit([this] { run(); });
}

KillWatch::~KillWatch() {
  const Lock lock(mutex_);
  stopped_ = true;
  wake_.notify_one();
}

std::size_t KillWatch::waiting_count() {
  const Lock lock(mutex_);
  return waits_.size();
}

// It ticks while requests come, so that they need not wake it, and sleeps while none do.
void KillWatch::run() {
  Lock lock(mutex_);
  while (!stopped_) {
    is_asleep_ = !std::exchange(is_busy_, false) && waits_.empty();
    wake_.wait(lock, [&]() REQUIRES(mutex_) { return stopped_ || !is_asleep_; });
    wake_.wait_for(lock, kLookInterval, [&]() REQUIRES(mutex_) { return stopped_; });
    for (Wait* wait : waits_) {
      if (wait->request_ != nullptr && fuse_req_interrupted(wait->request_) != 0 &&
          is_dying(fuse_req_ctx(wait->request_)->pid)) {
        fuse_reply_err(std::exchange(wait->request_, nullptr), EINTR);
      }
    }
  }
}

}  // namespace strewfs
