#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.h"
#include "pool/member.h"

namespace strewfs {

// Backend calls that run side by side, each on its member's threads, online or not. Used by one
// thread. Calls that are still running when it is destroyed go on by themselves.
class RequestGroup {
 public:
  // May outlive the group and its caller, so it owns all that it touches.
  using Work = std::function<void(Backend&, Call&)>;

  struct Outcome {
    std::size_t index = 0;  // as `start` returned
    Member* member = nullptr;
    std::optional<Error> error;  // its message starts with the backend's name
  };

  explicit RequestGroup(Clock& clock);
  RequestGroup(const RequestGroup&) = delete;
  RequestGroup& operator=(const RequestGroup&) = delete;
  ~RequestGroup();

  // Counts from 0.
  std::size_t start(Member& member, Work work, IoClass io_class = IoClass::kSmall);
  // The next call to end; one that stays silent for its member's `timeout` ends as kUnavailable.
  // Nothing once no call is left, or at `deadline`.
  std::optional<Outcome> next(Instant deadline = Instant::max());
  std::size_t running() const;
  // When a running call, or what it is queued behind, last made progress.
  Instant silent_since(std::size_t index) const;
  // Asks the running calls to stop. That is not held against their members.
  void cancel();

 private:
  struct Mailbox;
  struct Started;

  std::optional<Outcome> collect(Instant deadline);

  Clock& clock_;
  std::shared_ptr<Mailbox> mailbox_;
  std::vector<Started> started_;
  std::size_t running_ = 0;
  Instant next_expiry_ = Instant::max();  // no call can have timed out before this
};

}  // namespace strewfs
