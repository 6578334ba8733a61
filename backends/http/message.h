#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "backends/http/syntax.h"
#include "base/bytes.h"
#include "base/text.h"

namespace strewfs::http {

// By lower-case name.
using Headers = std::map<std::string, std::string, std::less<>>;

// The bound on error pages and acknowledgements.
constexpr std::size_t kSmallReplyBytes = 64 * kKiB;

constexpr const char* kWebPageProblem =
    "the server answered with a web page; check the address, and any login portal or proxy";

// A part of an object, and where it goes.
struct Window {
  std::uint64_t offset = 0;
  MutableByteView out;
};

// Takes the next piece of a listing, and returns how many entries it has found since its last call.
using ListingSink = std::function<std::uint64_t(std::string_view)>;

struct Request {
  std::string method = "GET";
  std::string origin;
  std::string path;  // not encoded
  Query query;
  std::string_view signed_query;  // a credential, appended as it is
  // The URL that a server has redirected to, in place of all the above. It gets no cookie.
  std::string link;
  Headers headers;
  std::optional<ByteView> body;
  // Sent before and after `body`, which so needs no copy.
  std::string_view body_prefix;
  std::string_view body_suffix;
  // Called often while the request runs, and throws to end it.
  std::function<void()> while_waiting;

  // Takes a successful reply's bytes in place of Response::body, even if Range was ignored.
  std::optional<Window> window;
  // Takes a successful reply's bytes in place of Response::body, and throws to end the transfer.
  std::function<void(std::string_view)> take_body;
  std::size_t max_reply_bytes = kSmallReplyBytes;
  // The reply is an object, which may have any bytes and so be given any content type.
  bool wants_object = false;
};

struct Response {
  int status = 0;
  Headers headers;
  std::string body;
  bool too_large = false;            // `body` is only the start
  std::size_t window_bytes = 0;      // how much of the window was filled
  std::uint64_t received_bytes = 0;  // of the body, kept or not
  bool is_cut_off = false;           // by us, since no more was wanted
  std::string redirect;              // Location, as a whole URL; it may hold a credential
  Duration retry_after{};            // the wait that the server asks for

  bool ok() const { return status >= 200 && status < 300; }
  bool is_labelled_web_page() const {
    return status == 200 && to_lower(header("content-type")).starts_with("text/html");
  }
  // Empty if there is none.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

}  // namespace strewfs::http
