#include "backends/http/client.h"

#include <algorithm>
#include <utility>

#include "backends/http/connection.h"
#include "backends/http/cookie_jar.h"
#include "backends/retry.h"
#include "base/error.h"

namespace strewfs::http {
namespace {

constexpr int kMaxRedirects = 5;
constexpr std::size_t kMaxCookies = 100;

std::unique_ptr<CookieJar> make_cookie_jar() {
  start_libcurl();
  return std::make_unique<CookieJar>();
}

// Retry-After is a number of seconds or a date. A date is by the server's clock, if it shows that.
Duration wait_asked_by(const Response& response, Clock& clock) {
  constexpr std::int64_t kDaySeconds = 86'400;
  const std::string_view text = response.header("retry-after");
  if (text.empty()) return {};
  if (const auto seconds = parse_number(text)) {
    return std::chrono::seconds(std::min<std::uint64_t>(*seconds, kDaySeconds));
  }
  const std::int64_t now = parse_date(response.header("date")).value_or(clock.calendar().seconds);
  return std::chrono::seconds(
      std::clamp<std::int64_t>(parse_date(text).value_or(now) - now, 0, kDaySeconds));
}

}  // namespace

Client::Client(ClientOptions options, Clock& clock)
    : options_(std::move(options)),
      clock_(clock),
      pacer_(options_.upload_bytes_per_second, clock),
      cookies_(make_cookie_jar()) {}

Client::~Client() = default;

Response Client::send(const Request& request, Call& call) {
  const bool had_session = has_session_;
  Response response = exchange(request, call);
  tend_cookies(response);
  // A session that has lapsed can get the right password refused.
  if (response.status == 401 && had_session) {
    response = exchange(request, call);
    tend_cookies(response);
  }
  return response;
}

Response Client::follow(const Request& request, Response redirect, Call& call) {
  Request next{.origin = request.origin,
               .window = request.window,
               .max_reply_bytes = request.max_reply_bytes,
               .wants_object = request.wants_object};
  if (request.headers.contains("range")) next.headers["range"] = request.headers.at("range");
  Response response = std::move(redirect);
  for (int hops = 0; !response.redirect.empty(); ++hops) {
    if (hops == kMaxRedirects) throw PassingError("the server's redirects do not end");
    const std::string origin = origin_of(response.redirect);
    if (!origin.starts_with(next.origin.starts_with("https") ? "https" : "http")) {
      fail(Fault::kDenied,
           "the server redirects to an address that is malformed or less secure than its own; "
           "check its public address, and any proxy before it");
    }
    next.origin = origin;
    next.link = std::move(response.redirect);
    response = exchange(next, call);
  }
  if (response.ok() || response.status == 416) return response;
  throw PassingError(fmt::format("the server redirects to {}, which answered {}",
                                 printable(next.origin), response.status),
                     response.retry_after);
}

void Client::tend_cookies(const Response& response) {
  if (response.status == 401) {
    has_session_ = false;
    cookies_->clear();
  } else if (response.headers.contains("set-cookie")) {
    has_session_ = true;
    if (cookies_->count() > kMaxCookies) cookies_->clear();
  }
}

Response Client::exchange(const Request& request, Call& call) {
  std::unique_ptr<Connection> connection = borrow();
  try {
    Response response = connection->exchange(request, call);
    give_back(std::move(connection));
    response.retry_after = wait_asked_by(response, clock_);
    return response;
  } catch (const Error&) {
    give_back(std::move(connection));  // libcurl has closed a broken socket, and keeps TLS state
    throw;
  }
}

std::function<void(std::string_view)> Client::within_allowance(const std::string& folder,
                                                               ListingSink sink) const {
  return [allowance = ListingAllowance(options_.listing_limits(), folder, clock_),
          sink = std::move(sink)](std::string_view piece) mutable { allowance.spend(sink(piece)); };
}

std::unique_ptr<Connection> Client::borrow() {
  const Lock lock(mutex_);
  if (idle_.empty()) return std::make_unique<Connection>(options_, pacer_, *cookies_, clock_);
  std::unique_ptr<Connection> connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

void Client::give_back(std::unique_ptr<Connection> connection) {
  const Lock lock(mutex_);
  idle_.push_back(std::move(connection));
}

}  // namespace strewfs::http
