#include "backends/http/syntax.h"

#include <curl/curl.h>
#include <fmt/core.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>

#include "base/text.h"

namespace strewfs::http {
namespace {

std::string percent_encode(std::string_view text, std::string_view also_plain) {
  std::string encoded;
  for (const char letter : text) {
    const bool plain = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
                       (letter >= '0' && letter <= '9') ||
                       also_plain.find(letter) != std::string_view::npos;
    if (plain) {
      encoded += letter;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
    }
  }
  return encoded;
}

std::tm to_calendar(std::int64_t seconds) {
  const std::time_t time = seconds;
  std::tm calendar{};
  gmtime_r(&time, &calendar);
  return calendar;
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
  return percent_encode(path, "-._~/");
}

std::string encode_query(const Query& query) {
  std::string encoded;
  for (const auto& [name, value] : query) {
    if (!encoded.empty()) encoded += '&';
    encoded += percent_encode(name, "-._~") + "=" + percent_encode(value, "-._~");
  }
  return encoded;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const auto escaped =
        text.size() >= 3 && text.front() == '%' ? from_hex(text.substr(1, 2)) : std::nullopt;
    decoded += escaped ? static_cast<char>(escaped->front()) : text.front();
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

std::string to_base64(ByteView bytes) {
  std::string text((divide_up(bytes.size(), 3) * 4) + 1, '\0');
  text.resize(static_cast<std::size_t>(EVP_EncodeBlock(
      reinterpret_cast<std::uint8_t*>(text.data()), bytes.data(), static_cast<int>(bytes.size()))));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<std::uint8_t*>(bytes.data()),
                                   as_bytes(text).data(), static_cast<int>(text.size()));
  const auto padding = std::ranges::count(text, '=');
  if (size < padding || padding > 2) return std::nullopt;
  bytes.resize(static_cast<std::size_t>(size - padding));
  return bytes;
}

std::optional<std::uint64_t> parse_number(std::string_view text) {
  std::uint64_t number = 0;
  const char* const end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, number);
  if (error != std::errc() || stop != end) return std::nullopt;
  return number;
}

std::string format_date(std::int64_t seconds) {
  // strftime would follow the locale.
  constexpr std::array kDays = {"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"};
  constexpr std::array kMonths = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                  "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
  const std::tm time = to_calendar(seconds);
  return fmt::format("{}, {:02} {} {} {:02}:{:02}:{:02} GMT", kDays.at(time.tm_wday), time.tm_mday,
                     kMonths.at(time.tm_mon), time.tm_year + 1900, time.tm_hour, time.tm_min,
                     time.tm_sec);
}

std::string format_compact_date(std::int64_t seconds) {
  const std::tm time = to_calendar(seconds);
  return fmt::format("{:04}{:02}{:02}T{:02}{:02}{:02}Z", time.tm_year + 1900, time.tm_mon + 1,
                     time.tm_mday, time.tm_hour, time.tm_min, time.tm_sec);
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
