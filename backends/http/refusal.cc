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

// What a server wants of a request, where its status says that.
std::string_view demand_in(int status) {
  switch (status) {
    case 402:
      return "payment; see to the account";
    case 411:
      return "a Content-Length, which was sent; check any proxy before it";
    case 412:
    case 428:
      return "a precondition or a lock, which strewfs does not send; turn that off for this place";
    case 415:
      return "another content type; let it take application/octet-stream";
    case 426:
    case 505:
      return "another protocol; let it speak HTTP/1.1, and use https://";
    case 431:
      return "shorter headers; raise its limit on their size";
    default:
      return {};
  }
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
  throw PassingError(answer(response, code), response.retry_after);
}

void fail_for_object(std::string_view name, std::string_view state, std::string_view code) {
  fail(Fault::kFailed, "{} is {} ({})", name, state, code);
}

void fail_by_status(const Response& response, std::string_view code, std::string_view header) {
  if (response.status == 403 && response.retry_after > Duration()) fail_for_now(response, code);
  const std::string said = answer(response, code);
  switch (response.status) {
    case 401:
      throw LoginRefused(fmt::format("the credentials were refused ({}); check them", said));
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
    case 425:
    case 429:
      fail_for_now(response, code);
    default:
      break;
  }
  if (const std::string_view demand = demand_in(response.status); !demand.empty()) {
    fail(Fault::kDenied, "{}: it wants {}", said, demand);
  }
  if (!header.empty() && response.status == 400) {
    fail(Fault::kDenied,
         "{}: it has a rule about the header {}, which strewfs does not meet; lift that rule for "
         "this place",
         said, header);
  }
  if (response.status >= 500 && response.status != 501) fail_for_now(response, code);
  if (response.status >= 300 && response.status < 400) {
    fail(Fault::kDenied, "{}, a redirect, which is not followed; give the final address", said);
  }
  if (!code.empty()) {
    fail(Fault::kDenied, "{}: it does not take this request; look that code up in its manual",
         said);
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
