#include "fuse/busy_poller.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

#include "base/clock.h"

namespace strewfs {
namespace {

constexpr std::chrono::microseconds kWatchFor{200};
constexpr int kMostSkippedTurns = 64;
constexpr std::uint64_t kLeastStreak = 32;
constexpr int kStandBackMicroseconds = 1000;

// Nobody waits for these, and they name no caller.
bool is_afterthought(const fuse_in_header& request) {
  return request.opcode == FUSE_RELEASE || request.opcode == FUSE_FORGET ||
         request.opcode == FUSE_BATCH_FORGET;
}

}  // namespace

void BusyPoller::watch(int device) {
  stand_back();
  stay_awake(device);
  stand_back();  // another thread may have taken a request meanwhile
}

void BusyPoller::note_request(const fuse_in_header& request) {
  const std::uint64_t count = ++requests_;
  last_reader_ = std::this_thread::get_id();
  if (is_afterthought(request)) return;
  // Reads come several at once even from one program. Callers in another namespace are all 0.
  const bool is_same_caller = last_caller_.exchange(request.pid) == request.pid && request.pid != 0;
  if (!is_same_caller || request.opcode == FUSE_READ) streak_start_ = count;
}

void BusyPoller::stand_back() const {
  if (last_reader_ == std::this_thread::get_id()) return;
  for (std::uint64_t before = requests_; before >= streak_start_ + kLeastStreak;) {
    usleep(kStandBackMicroseconds);
    if (requests_ == before) return;
    before = requests_;
  }
}

void BusyPoller::stay_awake(int device) {
  if (watching_.test_and_set()) return;
  if (turns_to_skip_ > 0) {
    --turns_to_skip_;
  } else if (sees_request(device)) {
    next_skip_ /= 2;
  } else {
    turns_to_skip_ = next_skip_;
    next_skip_ = std::min((2 * next_skip_) + 1, kMostSkippedTurns);
  }
  watching_.clear();
}

// The kernel wakes a sleeping thread too, which may take the request first.
bool BusyPoller::sees_request(int device) const {
  const std::uint64_t before = requests_;
  const Instant deadline = system_clock().now() + kWatchFor;
  pollfd pending{.fd = device, .events = POLLIN};
  while (poll(&pending, 1, 0) == 0 && requests_ == before) {
    if (system_clock().now() >= deadline) return false;
  }
  return true;
}

}  // namespace strewfs
