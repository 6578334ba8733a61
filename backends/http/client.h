#pragma once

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

  ListingLimits listing_limits() const { return {timeout, memory_bytes}; }
};

class Connection;

// One backend's requests. Each runs on its caller's thread, over a kept-alive connection of its
// own. Verifies TLS, takes proxies from the environment and follows no redirect. Thread-safe.
class Client {
 public:
  Client(ClientOptions options, Clock& clock);
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client();

  // One attempt, whatever its status. Throws PassingError if the exchange broke off, kUnavailable
  // if there is no connection or only silence, and kDenied for a bad certificate.
  Response send(const Request& request, Call& call);

  // For Request::take_body: feeds `sink` for as long as a listing of `folder` may go on.
  std::function<void(std::string_view)> within_allowance(const std::string& folder,
                                                         ListingSink sink) const;

 private:
  std::unique_ptr<Connection> borrow();
  void give_back(std::unique_ptr<Connection> connection);

  const ClientOptions options_;
  Clock& clock_;
  Pacer pacer_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Connection>> idle_ GUARDED_BY(mutex_);  // the warmest last
};

}  // namespace strewfs::http
