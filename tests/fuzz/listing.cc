// What servers answer with, and the names in it. The first byte says which kind of answer it is.
#include "backends/http/documents.h"
#include "backends/object_name.h"
#include "log/commit.h"
#include "stripe/format/stripe.h"
#include "tests/fuzz/target.h"

namespace strewfs::fuzz {
namespace {

// What is listed may be removed, so it must lie in the folder that was asked for.
void check(const http::Page& page) {
  for (const ObjectInfo& object : page.objects) {
    require(is_our_path(object.name) && folder_of(object.name) == "log");
    const auto id = CommitId::from_name(object.name);
    require(!id || id->name() == object.name);
    epoch_of_share(object.name);
  }
}

}  // namespace

void parse(std::string_view input) {
  const std::string_view xml = input.substr(std::min<std::size_t>(1, input.size()));
  if (input.starts_with('s')) check(http::parse_s3_page(http::feed_of(xml), "vault/", "log"));
  if (input.starts_with('a')) check(http::parse_azure_page(http::feed_of(xml), "vault/", "log"));
  if (input.starts_with('e')) http::parse_s3_error(xml);
  if (input.starts_with('d')) http::parse_dav_members(http::feed_of(xml));
  if (input.starts_with('q')) http::parse_dav_space(xml);
}

std::vector<std::string> seeds() {
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): each seed spans lines
  return {
      "s<ListBucketResult><IsTruncated>true</IsTruncated>"
      "<NextContinuationToken>next</NextContinuationToken>"
      "<Contents><Key>vault/log/0000000100000000-0000000000000002</Key><Size>4096</Size></Contents>"
      "<Contents><Key>vault/log/3f000000000000000000000000000000-1-2-0</Key><Size>1</Size>"
      "</Contents></ListBucketResult>",
      "a<EnumerationResults><Blobs><Blob><Name>vault/log/a1</Name><Properties>"
      "<Content-Length>4096</Content-Length></Properties></Blob></Blobs>"
      "<NextMarker>next</NextMarker></EnumerationResults>",
      "e<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>",
      "d<D:multistatus xmlns:D='DAV:'><D:response><D:href>/vault/log/</D:href><D:propstat><D:prop>"
      "<D:resourcetype><D:collection/></D:resourcetype></D:prop>"
      "<D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response>"
      "<D:response><D:href>/vault/log/a%31</D:href><D:propstat><D:prop><D:resourcetype/>"
      "<D:getcontentlength>4096</D:getcontentlength></D:prop>"
      "<D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response></D:multistatus>",
      "q<multistatus xmlns='DAV:'><response><href>/vault/</href><propstat><prop>"
      "<quota-available-bytes>900</quota-available-bytes><quota-used-bytes>100</quota-used-bytes>"
      "</prop><status>HTTP/1.1 200 OK</status></propstat></response></multistatus>",
  };
  // NOLINTEND(bugprone-suspicious-missing-comma)
}

}  // namespace strewfs::fuzz
