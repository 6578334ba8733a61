#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/clock.h"

// The small notations that HTTP is made of.
namespace strewfs::http {

// Not encoded. Sorted, as both kinds of signature want it.
using Query = std::map<std::string, std::string>;

struct Url {
  std::string origin;     // "https://host:port", with no port that is the scheme's own
  std::string host;       // "host:port"
  std::string host_name;  // "host", or "[::1]"
  std::string path;       // decoded, with no slash doubled or at the end; empty for the top
};

// Throws kUsage, without quoting it, unless `text` is a web address with no credentials, query or
// fragment.
Url parse_url(std::string_view text);
// The origin of any http or https URL; empty for other text.
std::string origin_of(std::string_view url);
// The decoded path of an href, which is a whole URL or only a path.
std::string path_of_href(std::string_view href);

// Escapes all but the unreserved characters of RFC 3986, and for a path the slashes.
std::string encode_path(std::string_view path);
std::string encode_query(const Query& query);

// Decimal digits and nothing else.
std::optional<std::uint64_t> parse_number(std::string_view text);

// Seconds since 1970 as "Sun, 30 Aug 2015 12:36:00 GMT", and as "20150830T123600Z".
std::string format_date(std::int64_t seconds);
std::string format_compact_date(std::int64_t seconds);
std::optional<std::int64_t> parse_date(std::string_view text);
// "2015-08-30T12:36:00.125Z", as listings have it.
std::optional<Timestamp> parse_iso_date(std::string_view text);

// The 100 of the Content-Range "bytes 100-199/1000".
std::optional<std::uint64_t> parse_range_start(std::string_view text);

}  // namespace strewfs::http
