#pragma once

#include <functional>
#include <string>

#include "backends/backend.h"
#include "base/error.h"

namespace strewfs {

// A kUnavailable that may well be over in a moment: throttling, an error page, a cut reply.
class PassingError : public Error {
 public:
  explicit PassingError(const std::string& message, Duration retry_after = {})
      : Error(Fault::kUnavailable, message), retry_after_(retry_after) {}

  // The least that the server asks us to wait.
  Duration retry_after() const { return retry_after_; }

 private:
  Duration retry_after_;
};

// Repeats `attempt` while it throws PassingError, with growing, jittered pauses. Gives up with
// kUnavailable when cancelled, or before `timeout` has passed since the first failure or since the
// call's last progress.
void retry(Call& call, Duration timeout, Clock& clock, const std::function<void()>& attempt);

}  // namespace strewfs
