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

// A token that starts with this holds a key to go on from, for a server that has only the first
// ListObjects. XML cannot carry the character, so no server's own token has it.
constexpr char kMarkerToken = '\0';

// The objects directly in `folder`, whose keys start with `prefix` ("" or "vault/").
Page parse_s3_page(const Feed& feed, std::string_view prefix, std::string_view folder);
Page parse_azure_page(const Feed& feed, std::string_view prefix, std::string_view folder);

// The most that a page of versions may take. They are asked for a thousand at a time.
constexpr std::size_t kMaxVersionPageBytes = 4 * kMiB;
// The versions of our objects, whose keys start with `prefix` as above.
VersionPage parse_s3_versions(std::string_view xml, std::string_view prefix);
VersionPage parse_azure_versions(std::string_view xml, std::string_view prefix);

// The text at `path`, such as "VersioningConfiguration/Status". Empty if the document lacks that,
// and nothing if it is of another kind.
std::optional<std::string> find_in_document(std::string_view xml, const std::string& path);

// The name of a request header that an error's text speaks of, in lower case; empty if there is
// none. It is never more than such a name.
std::string header_named_in(std::string_view error);

// Plain words; empty where the reply does not say, or is no S3 error.
struct S3Error {
  std::string code;
  std::string region;
  std::string header;  // of the request, which its text speaks of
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
