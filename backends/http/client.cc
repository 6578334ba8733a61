#include "backends/http/client.h"

#include <utility>

#include "backends/http/connection.h"
#include "base/error.h"

namespace strewfs::http {

Client::Client(ClientOptions options, Clock& clock)
    : options_(std::move(options)),
      clock_(clock),
      pacer_(options_.upload_bytes_per_second, clock) {}

Client::~Client() = default;

Response Client::send(const Request& request, Call& call) {
  std::unique_ptr<Connection> connection = borrow();
  try {
    Response response = connection->exchange(request, call);
    give_back(std::move(connection));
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
  if (idle_.empty()) return std::make_unique<Connection>(options_, pacer_, clock_);
  std::unique_ptr<Connection> connection = std::move(idle_.back());
  idle_.pop_back();
  return connection;
}

void Client::give_back(std::unique_ptr<Connection> connection) {
  const Lock lock(mutex_);
  idle_.push_back(std::move(connection));
}

}  // namespace strewfs::http
