#include "config/url.h"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

#include "backends/http/syntax.h"
#include "base/text.h"

namespace strewfs {
namespace {

constexpr std::string_view kAfterScheme = "://";

Url split_url(std::string_view text) {
  Url url{.scheme = scheme_of(text)};
  if (!url.scheme.empty()) text.remove_prefix(url.scheme.size() + kAfterScheme.size());
  url.host = text.substr(0, text.find('/'));
  const std::vector<std::string_view> segments = split(text.substr(url.host.size()), '/');
  url.path = join({segments.begin(), segments.end()}, "/");
  return url;
}

bool is_host_and_port(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && !text.ends_with(']')) {
    const std::string_view digits = text.substr(colon + 1);
    std::uint16_t port = 0;
    const char* end = std::from_chars(digits.begin(), digits.end(), port).ptr;
    if (end != digits.end() || port == 0) return false;
    text = text.substr(0, colon);
  }
  const bool is_ipv6 = text.size() > 2 && text.starts_with('[') && text.ends_with(']');
  if (is_ipv6) return is_made_of(text.substr(1, text.size() - 2), ":.%");
  return !text.empty() && is_made_of(text, "-._");
}

// A name other than localhost could lead anywhere tomorrow, whatever it leads to today.
bool names_loopback(const std::string& host_and_port) {
  if (host_and_port.starts_with('[')) {
    in6_addr address{};
    const std::string host = host_and_port.substr(1, host_and_port.find(']') - 1);
    return inet_pton(AF_INET6, host.c_str(), &address) == 1 && IN6_IS_ADDR_LOOPBACK(&address);
  }
  in_addr address{};
  const std::string host = to_lower(host_and_port.substr(0, host_and_port.find(':')));
  return host == "localhost" || (inet_pton(AF_INET, host.c_str(), &address) == 1 &&
                                 ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

}  // namespace

std::string Url::text() const {
  return fmt::format("{}://{}{}{}", scheme, host, path.empty() ? "" : "/", path);
}

bool is_made_of(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(to_lower(text), [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ||
           punctuation.find(c) != punctuation.npos;
  });
}

std::string scheme_of(std::string_view text) {
  const std::string_view scheme = text.substr(0, text.find(kAfterScheme));
  return scheme.size() < text.size() && is_made_of(scheme, "+-") ? to_lower(scheme) : "";
}

Url read_url(const Setting& setting) {
  const std::string text = setting.text();
  Url url = split_url(text);
  if (url.host.find('@') != std::string::npos) {
    setting.refuse("has credentials in its URL; give them under keys of their own");
  }
  if (text.find_first_of("?#") != std::string::npos) {
    setting.refuse("has a ? or # in its URL; remove it, and give a token under a key of its own");
  }
  for (const std::string_view segment : split(url.path, '/')) {
    if (segment == "." || segment == "..") setting.refuse("has . or .. in its URL; write it out");
  }
  return url;
}

Url read_web_url(const Setting& setting) {
  Url url = read_url(setting);
  if (url.scheme != "http" && url.scheme != "https") {
    setting.refuse("is not a web address; start it with https://");
  }
  if (!is_host_and_port(url.host)) {
    setting.refuse("has a malformed host or port; write https://host or https://host:port");
  }
  return url;
}

bool travels_in_the_clear(std::string_view text) {
  const Url url = split_url(text);
  return url.scheme == "http" && !names_loopback(url.host);
}

std::string comparable_url(std::string_view text) {
  const Url url = split_url(text);
  std::string host = to_lower(url.host);
  if (host.ends_with(url.scheme == "https" ? ":443" : ":80")) host.erase(host.rfind(':'));
  return fmt::format("{}/{}", host, http::percent_decode(url.path));
}

}  // namespace strewfs
