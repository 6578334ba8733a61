#pragma once

#include <string>
#include <string_view>

#include "config/setting.h"

namespace strewfs {

// What follows "s3://" or "azure://". It is no web address, and curl would take the bucket 2026 for
// an IP address.
struct BucketPath {
  std::string name;  // of a bucket or an account
  std::string path;  // as written, but with no slash at either end and none doubled
};

// What precedes "://", in lower case; empty if `text` is not a URL.
std::string scheme_of(std::string_view text);

// Both refuse credentials, queries and dot segments, and never quote the URL.
BucketPath read_bucket_path(const Setting& setting);
// http or https, with a well-formed host and port. As written, but with no slash at the end.
std::string read_web_url(const Setting& setting);

// Whether what is sent to the web address `text` can be read on the way: it is http://, and its
// host is not this machine's loopback.
bool travels_in_the_clear(std::string_view text);

// The same text for every spelling of one place on the web. `text` may be empty.
std::string comparable_url(std::string_view text);

// Whether `text` has nothing but ASCII letters, digits and `punctuation`.
bool is_made_of(std::string_view text, std::string_view punctuation);

}  // namespace strewfs
