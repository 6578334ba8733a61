#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "backends/http/protocol.h"

// The XML that servers answer with. These are pure functions of untrusted text; a listing that is
// cut, malformed or of another kind throws PassingError.
namespace strewfs::http {

// Hands a listing to the sink, in pieces of any size, and throws if there is none to be had. A
// listing is parsed as it comes, so its size costs no memory beyond that of the result.
using Feed = std::function<void(const ListingSink&)>;
inline Feed feed_of(std::string_view xml) {
  return [xml](const ListingSink& sink) { sink(xml); };
}

// The objects directly in `folder`, whose keys start with `prefix` ("" or "vault/").
Page parse_s3_page(const Feed& feed, std::string_view prefix, std::string_view folder);
Page parse_azure_page(const Feed& feed, std::string_view prefix, std::string_view folder);

// Plain words; empty where the reply does not say, or is no S3 error.
struct S3Error {
  std::string code;
  std::string region;
  bool is_out_of_space = false;
};
S3Error parse_s3_error(std::string_view xml);

struct DavMember {
  std::string leaf;  // decoded
  bool is_collection = false;
  std::optional<std::uint64_t> size_bytes;
};
// A PROPFIND reply of depth 1, without the collection itself.
std::vector<DavMember> parse_dav_members(const Feed& feed);
// The quota properties of RFC 4331, if the server has them.
std::optional<Space> parse_dav_space(std::string_view xml);

}  // namespace strewfs::http
