#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/http/message.h"
#include "backends/listing_allowance.h"
#include "backends/pacer.h"
#include "base/mutex.h"

namespace strewfs::http {

struct ClientOptions {
  std::string ca_file;  // in place of the system's authorities
  std::optional<std::uint64_t> upload_bytes_per_second;
  Duration timeout{};
  std::uint64_t memory_bytes = 0;
  bool is_direct = false;  // never through a proxy

  ListingLimits listing_limits() const { return {timeout, memory_bytes}; }
};

class Connection;
class CookieJar;

// One backend's requests. Each runs on its caller's thread, over a kept-alive connection of its
// own. Verifies TLS, takes proxies from the environment, keeps cookies, and follows no redirect by
// itself. Thread-safe.
class Client {
 public:
  Client(ClientOptions options, Clock& clock);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  // One attempt, whatever its status. Throws PassingError if the exchange broke off, kUnavailable
  // if there is no connection or only silence, and kDenied for a bad certificate.
  Response send(const Request& request, Call& call);
  // Follows the redirect that has answered the GET `request`, with no credential and no cookie.
  // Returns a success or a 416. A link's refusal says nothing of the object or the login, so that
  // is a PassingError.
  Response follow(const Request& request, Response redirect, Call& call);

  // For Request::take_body: feeds `sink` for as long as a listing of `folder` may go on.
  std::function<void(std::string_view)> within_allowance(const std::string& folder,
                                                         ListingSink sink) const;

 private:
  Response exchange(const Request& request, Call& call);
  void tend_cookies(const Response& response);
  std::unique_ptr<Connection> borrow();
  void give_back(std::unique_ptr<Connection> connection);

  const ClientOptions options_;
  Clock& clock_;
  Pacer pacer_;
  const std::unique_ptr<CookieJar> cookies_;  // outlives the connections
  std::atomic<bool> has_session_ = false;     // a reply that let us in has set a cookie
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ GUARDED_BY(mutex_);  // the warmest last
};

}  // namespace strewfs::http
