#pragma once

#include <atomic>
#include <functional>

#include "backends/call_gate.h"

namespace strewfs {

// A cloud mount takes a whole file at once and uploads it inside `close`, where no progress can be
// seen. Many side by side on a slow line would all seem silent. So only as many bytes are handed to
// a mount as it has been seen to store well within the timeout: at first, one file. Thread-safe.
class HiddenUploads {
 public:
  HiddenUploads(Duration timeout, Clock& clock) : timeout_(timeout), clock_(clock) {}

  // Calls `write` when there is room for its `size_bytes`.
  void run(std::uint64_t size_bytes, Call& call, const std::function<void()>& write);

 private:
  const Duration timeout_;
  Clock& clock_;
  CallGate gate_{0};
  std::atomic<Instant> last_measured_{};
};

}  // namespace strewfs
