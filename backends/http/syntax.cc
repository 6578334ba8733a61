#include "backends/http/syntax.h"

#include <curl/curl.h>
#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <charconv>
#include <ctime>

#include "base/error.h"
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

// A '%' that starts no escape stands for itself.
std::string decode_path(std::string_view path) {
  const std::string tidy = fmt::format("/{}", fmt::join(split(path, '/'), "/"));
  if (tidy == "/") return "";
  int size = 0;
  const Handle<char, curl_free> decoded(
      curl_easy_unescape(nullptr, tidy.c_str(), static_cast<int>(tidy.size()), &size));
  if (!decoded) throw std::bad_alloc();
  return {decoded.get(), static_cast<std::size_t>(size)};
}

std::optional<Url> parse_plain_url(std::string_view text) {
  const Handle<CURLU, curl_url_cleanup> url(curl_url());
  if (!url) throw std::bad_alloc();
  const auto part = [&](CURLUPart which) {
    char* value = nullptr;
    curl_url_get(url.get(), which, &value, CURLU_NO_DEFAULT_PORT);
    const Handle<char, curl_free> owner(value);
    return std::string(owner ? value : "");
  };
  if (curl_url_set(url.get(), CURLUPART_URL, std::string(text).c_str(),
                   CURLU_ALLOW_SPACE | CURLU_PATH_AS_IS | CURLU_DISALLOW_USER) != CURLUE_OK ||
      !part(CURLUPART_SCHEME).starts_with("http") || text.find_first_of("?#") != text.npos) {
    return std::nullopt;
  }
  Url result{.host_name = part(CURLUPART_HOST), .path = decode_path(part(CURLUPART_PATH))};
  curl_url_set(url.get(), CURLUPART_PATH, "/", 0);
  result.origin = part(CURLUPART_URL);
  if (!result.origin.ends_with('/')) return std::nullopt;
  result.origin.pop_back();
  result.host = result.origin.substr(result.origin.rfind('/') + 1);
  return result;
}

}  // namespace

Url parse_url(std::string_view text) {
  std::optional<Url> url = parse_plain_url(text);
  if (!url) fail(Fault::kUsage, "a backend's web address is malformed; check its host and region");
  return std::move(*url);
}

std::string origin_of(std::string_view url) {
  const std::optional<Url> parsed = parse_plain_url(url.substr(0, url.find_first_of("?#")));
  return parsed ? parsed->origin : "";
}

std::string path_of_href(std::string_view href) {
  const std::optional<Url> url = href.starts_with('/') ? std::nullopt : parse_plain_url(href);
  return url ? url->path : decode_path(href);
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

std::optional<Timestamp> parse_iso_date(std::string_view text) {
  const std::string whole(text);
  std::tm fields{};
  const char* const rest = strptime(whole.c_str(), "%Y-%m-%dT%H:%M:%S", &fields);
  if (rest == nullptr || !text.ends_with('Z')) return std::nullopt;
  std::string digits(rest + (*rest == '.' ? 1 : 0), whole.c_str() + whole.size() - 1);
  digits.resize(9, '0');
  const std::optional<std::uint64_t> nanoseconds = parse_number(digits);
  if (!nanoseconds) return std::nullopt;
  return Timestamp{timegm(&fields), static_cast<std::uint32_t>(*nanoseconds)};
}

std::optional<std::uint64_t> parse_range_start(std::string_view text) {
  constexpr std::string_view kUnit = "bytes ";
  if (!text.starts_with(kUnit)) return std::nullopt;
  text.remove_prefix(kUnit.size());
  return parse_number(text.substr(0, text.find('-')));
}

}  // namespace strewfs::http
