#include "backends/http/syntax.h"

#include <curl/curl.h>
#include <fmt/chrono.h>

#include <charconv>

#include "base/handle.h"
#include "base/text.h"

namespace strewfs::http {
namespace {

// Escapes all but the unreserved characters. curl takes a length of 0 to mean a C string.
std::string percent_encode(const std::string& text) {
  const Handle<char, curl_free> encoded(
      curl_easy_escape(nullptr, text.c_str(), static_cast<int>(text.size())));
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

}  // namespace

Url parse_url(std::string_view text) {
  Url url;
  const std::size_t scheme_end = text.find("://");
  if (scheme_end != std::string_view::npos && !text.starts_with('/')) {
    url.origin = text.substr(0, text.find('/', scheme_end + 3));
    url.host = url.origin.substr(scheme_end + 3);
    text.remove_prefix(url.origin.size());
  }
  for (const std::string_view segment : split(text, '/')) url.path += "/" + percent_decode(segment);
  return url;
}

std::string encode_path(std::string_view path) {
  std::string encoded = percent_encode(std::string(path));
  for (std::size_t at = 0; (at = encoded.find("%2F", at)) != std::string::npos;) {
    encoded.replace(at, 3, "/");
  }
  return encoded;
}

std::string encode_query(const Query& query) {
  std::string encoded;
  for (const auto& [name, value] : query) {
    if (!encoded.empty()) encoded += '&';
    encoded += percent_encode(name) + "=" + percent_encode(value);
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  int size = 0;
  const Handle<char, curl_free> decoded(
      curl_easy_unescape(nullptr, std::string(text).c_str(), static_cast<int>(text.size()), &size));
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(size)};
}

std::optional<std::uint64_t> parse_number(std::string_view text) {
  std::uint64_t number = 0;
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

std::string format_date(std::int64_t seconds) {
  return fmt::format("{:%a, %d %b %Y %T} GMT", fmt::gmtime(seconds));  // whatever the locale
}

std::string format_compact_date(std::int64_t seconds) {
  return fmt::format("{:%Y%m%dT%H%M%SZ}", fmt::gmtime(seconds));
}

std::optional<std::int64_t> parse_date(std::string_view text) {
  constexpr std::int64_t kYear2200 = 7'258'118'400;  // later dates overflow a Duration
  const std::int64_t seconds = curl_getdate(std::string(text).c_str(), nullptr);
  if (seconds < 0 || seconds > kYear2200) return std::nullopt;
  return seconds;
}

std::optional<std::uint64_t> parse_range_start(std::string_view text) {
  constexpr std::string_view kUnit = "bytes ";
  if (!text.starts_with(kUnit)) return std::nullopt;
  text.remove_prefix(kUnit.size());
  return parse_number(text.substr(0, text.find('-')));
}

}  // namespace strewfs::http
