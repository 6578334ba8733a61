#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/backend.h"
#include "base/clock.h"
#include "base/mutex.h"

namespace strewfs {

// How long a waiting call may go without looking whether it was cancelled.
constexpr Duration kCancelPollInterval = std::chrono::milliseconds(20);

// Holds all the uploads to one backend, together, to its `upload_limit`. Thread-safe.
class Pacer {
 public:
  Pacer(std::optional<std::uint64_t> bytes_per_second, Clock& clock)
      : bytes_per_second_(bytes_per_second), clock_(clock) {}

  bool is_limited() const { return bytes_per_second_.has_value(); }

  // Waits until some of `wanted_bytes` may be sent, and says how many. The wait counts as
  // progress, and ends early if the call is cancelled.
  std::size_t admit(std::size_t wanted_bytes, Call& call);

 private:
  Instant reserve(Duration length);

  const std::optional<std::uint64_t> bytes_per_second_;
  Clock& clock_;
  Mutex mutex_;
  Instant free_from_ GUARDED_BY(mutex_);
};

}  // namespace strewfs
