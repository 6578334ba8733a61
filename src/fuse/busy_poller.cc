#include "fuse/busy_poller.h"

#include <poll.h>

#include <algorithm>

#include "base/clock.h"

namespace strewfs {
namespace {

constexpr std::chrono::microseconds kWatchFor{200};
constexpr int kMostSkippedTurns = 64;

}  // namespace

void BusyPoller::watch(int device) {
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
