#pragma once

#include <string>
#include <string_view>

#include "config/setting.h"

namespace strewfs {

struct Url {
  std::string scheme;  // in lower case
  std::string host;    // with its port; or a bucket or an account
  std::string path;    // as written, but with no slash at either end and none doubled

  std::string text() const;
};

// What precedes "://", in lower case; empty if `text` is not a URL.
std::string scheme_of(std::string_view text);

// Both refuse credentials, queries and dot segments, and never quote the URL.
Url read_url(const Setting& setting);
// http or https, with a well-formed host and port.
Url read_web_url(const Setting& setting);

// Whether what is sent to the web address `text` can be read on the way: it is http://, and its
// host is not this machine's loopback.
bool travels_in_the_clear(std::string_view text);

// The same text for every spelling of one place on the web.
std::string comparable_url(std::string_view text);

// Whether `text` has nothing but ASCII letters, digits and `punctuation`.
bool is_made_of(std::string_view text, std::string_view punctuation);

}  // namespace strewfs
