#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "backends/http/message.h"
#include "backends/retry.h"
#include "base/clock.h"

// What a server's refusals mean. Its own words are never repeated: they can quote credentials.
namespace strewfs::http {

// One object is locked, or is still being processed. If that outlasts the retries, the call fails
// with kFailed, which leaves the backend online.
class ObjectBusy : public PassingError {
 public:
  using PassingError::PassingError;
};

// `text` if it is a short plain word, as error codes and regions are; else empty.
std::string_view plain_word(std::string_view text);

// Throws what the status means on any server: PassingError, kFull or kDenied, never kNotFound.
// `code` is the protocol's name for the error, and `header` the one that it is about, if the reply
// has them.
[[noreturn]] void fail_by_status(const Response& response, std::string_view code = {},
                                 std::string_view header = {});

// Throws kFailed, which leaves the backend online: `name` alone is in this `state`.
[[noreturn]] void fail_for_object(std::string_view name, std::string_view state,
                                  std::string_view code);

// Throws PassingError, with the wait that the server asked for.
[[noreturn]] void fail_for_now(const Response& response, std::string_view code = {});

// The time to put in signatures: ours, until a server refuses it. Thread-safe.
class SigningClock {
 public:
  explicit SigningClock(Clock& clock) : clock_(clock) {}

  std::int64_t seconds() const { return clock_.calendar().seconds + offset_seconds_; }
  // If `refusal` is dated far from `signed_at`, goes over to the server's time and throws
  // PassingError.
  void correct(const Response& refusal, std::int64_t signed_at);

 private:
  Clock& clock_;
  std::atomic<std::int64_t> offset_seconds_ = 0;
};

}  // namespace strewfs::http
