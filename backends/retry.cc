#include "backends/retry.h"

#include <algorithm>
#include <optional>

#include "backends/pacer.h"
#include "base/log.h"
#include "base/text.h"
#include "crypto/random.h"

namespace strewfs {
namespace {

constexpr int kMaxAttempts = 12;
constexpr Duration kFirstPause = std::chrono::milliseconds(40);
constexpr Duration kLongestPause = std::chrono::seconds(3);

// Between half and all of the step, so that calls which failed together do not return together.
Duration pause_after(int attempts) {
  const Duration step = std::min(kFirstPause * (1 << (attempts - 1)), kLongestPause);
  return step / 2 + step / 2 * kernel_random().draw<std::uint8_t>() / 255;
}

void sleep_until(Instant end, const Call& call, Clock& clock) {
  for (Instant now = clock.now(); now < end && !call.cancelled(); now = clock.now()) {
    clock.sleep_for(std::min(end - now, kCancelPollInterval));
  }
}

}  // namespace

void retry(Call& call, Duration timeout, Clock& clock, const std::function<void()>& attempt) {
  const Instant start = clock.now();
  // An upload that is refused at its end makes progress every time, so progress is not enough.
  std::optional<Instant> first_failure;
  for (int attempts = 1; !call.cancelled(); ++attempts) {
    try {
      attempt();
      return;
    } catch (const PassingError& error) {
      const Instant now = clock.now();
      if (!first_failure) first_failure = now;
      const Instant deadline =
          std::min(*first_failure, std::max(start, call.last_progress())) + timeout;
      const Instant next = now + error.retry_after() + pause_after(attempts);
      if (attempts == kMaxAttempts || next >= deadline) {
        fail(Fault::kUnavailable, "{} (tried {})", error.what(), count_of(attempts, "time"));
      }
      log::debug("{}; trying again in {}", error.what(), format_duration(next - now));
      sleep_until(next, call, clock);
    }
  }
  fail(Fault::kUnavailable, "the call was given up");
}

}  // namespace strewfs
