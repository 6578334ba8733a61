#include "backends/http/refusal.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "backends/retry.h"
#include "base/log.h"
#include "base/text.h"

namespace strewfs::http {
namespace {

// S3 and Azure allow 15 minutes.
constexpr std::int64_t kHarmlessSkewSeconds = 300;

std::string answer(const Response& response, std::string_view code) {
  return fmt::format("the server answered {}{}{}", response.status, code.empty() ? "" : " ", code);
}

Duration retry_after(const Response& response) {
  constexpr std::int64_t kDaySeconds = 86'400;
  const std::string_view text = response.header("retry-after");
  if (const auto seconds = parse_number(text)) {
    return std::chrono::seconds(std::min<std::uint64_t>(*seconds, kDaySeconds));
  }
  const auto then = parse_date(text);
  const auto now = parse_date(response.header("date"));
  if (!then || !now) return {};
  return std::chrono::seconds(std::clamp<std::int64_t>(*then - *now, 0, kDaySeconds));
}

}  // namespace

std::string_view plain_word(std::string_view text) {
  const bool plain = text.size() <= 64 && std::ranges::all_of(text, [](char letter) {
                       return (letter >= 'a' && letter <= 'z') ||
                              (letter >= 'A' && letter <= 'Z') ||
                              (letter >= '0' && letter <= '9') || letter == '-';
                     });
  return plain ? text : std::string_view();
}

void fail_for_now(const Response& response, std::string_view code) {
  throw PassingError(answer(response, code), retry_after(response));
}

void fail_by_status(const Response& response, std::string_view code) {
  const std::string said = answer(response, code);
  switch (response.status) {
    case 401:
      fail(Fault::kDenied, "the credentials were refused ({}); check them", said);
    case 403:
      fail(Fault::kDenied, "access is denied ({}); check the credentials and their permissions",
           said);
    case 407:
      fail(Fault::kDenied, "the proxy wants credentials; put them in http_proxy or https_proxy");
    case 413:
      fail(Fault::kDenied,
           "the upload is over the server's body size limit ({}); raise that limit "
           "(client_max_body_size in nginx) or lower stripe_size",
           said);
    case 507:
      fail(Fault::kFull, "out of space or quota ({})", said);
    case 408:
    case 409:
    case 423:
    case 429:
      fail_for_now(response, code);
    default:
      break;
  }
  if (response.status >= 500 && response.status != 501) fail_for_now(response, code);
  if (response.status >= 300 && response.status < 400) {
    fail(Fault::kDenied, "{}, a redirect, which is not followed; give the final address", said);
  }
  fail(Fault::kDenied, "{}; check the address, and that it serves this kind of backend", said);
}

void SigningClock::correct(const Response& refusal, std::int64_t signed_at) {
  if (refusal.status != 400 && refusal.status != 401 && refusal.status != 403) return;
  const auto theirs = parse_date(refusal.header("date"));
  if (!theirs || std::abs(*theirs - signed_at) <= kHarmlessSkewSeconds) return;
  const std::int64_t offset = *theirs - clock_.calendar().seconds;
  // A long upload is answered long after it was signed, with both clocks right.
  if (offset_seconds_ == 0 && std::abs(offset) <= kHarmlessSkewSeconds) return;
  const std::string complaint = fmt::format("this machine's clock is {} {} the server's",
                                            format_duration(std::chrono::seconds(std::abs(offset))),
                                            offset > 0 ? "behind" : "ahead of");
  if (std::abs(offset_seconds_.exchange(offset) - offset) > kHarmlessSkewSeconds) {
    log::warning("{}; requests are signed with the server's time until you set it", complaint);
  }
  throw PassingError(complaint);
}

}  // namespace strewfs::http
