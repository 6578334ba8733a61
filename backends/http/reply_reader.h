#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

#include "backends/http/message.h"

namespace strewfs::http {

// Builds a Response from the pieces that arrive, within the request's bounds. It does no I/O.
class ReplyReader {
 public:
  explicit ReplyReader(const Request& request) : request_(request) {}

  // False once the headers are too long.
  bool count_header(std::size_t line_bytes);
  // Call it once, before any of the body: a trailer must not change what the body was judged by.
  void take_head(int status, Headers headers);
  bool has_head() const { return has_head_; }
  // False when no more is wanted.
  bool take_body(ByteView bytes);

  // Whether it has asked for the transfer to end.
  bool stopped() const { return stopped_; }
  int status() const { return response_.status; }
  // Whether the body is what was asked for, and not an error page.
  bool is_wanted() const { return response_.ok() && flaw_.empty(); }

  // Whether the body's arrival counts as progress. An acknowledgement's does not, or it could
  // trickle for days.
  bool is_payload() const { return is_wanted() && (request_.wants_object || request_.take_body); }

  // Throws PassingError if the reply claims a success that cannot be believed, and whatever the
  // request's `take_body` threw.
  Response finish();

 private:
  void begin_body();
  bool fill_window(const Window& window, ByteView bytes);
  bool pass_on(ByteView bytes);
  bool append(ByteView bytes);

  const Request& request_;
  Response response_;
  std::size_t header_bytes_ = 0;
  bool has_head_ = false;
  bool in_body_ = false;
  std::uint64_t bytes_to_skip_ = 0;
  std::size_t surplus_bytes_ = 0;
  bool stopped_ = false;
  std::string flaw_;
  std::exception_ptr failure_;  // kept, since it cannot pass through libcurl
};

}  // namespace strewfs::http
