#include "backends/http/documents.h"

#include <algorithm>
#include <pugixml.hpp>
#include <utility>

#include "backends/http/refusal.h"
#include "backends/object_name.h"
#include "backends/retry.h"
#include "base/text.h"

namespace strewfs::http {
namespace {

using Node = pugi::xml_node;

[[noreturn]] void malformed(std::string_view flaw) {
  throw PassingError(fmt::format("the server's listing {}", flaw));
}

Node load(pugi::xml_document& document, std::string_view xml) {
  // pugixml expands no entities of the document's own, and does not recurse.
  if (!document.load_buffer(xml.data(), xml.size())) malformed("is cut short or is not XML");
  return document.document_element();
}

std::string_view text_of(Node node) {
  return trim(node.child_value());
}

void add_object(Page& page, std::string_view key, Node size, std::string_view prefix,
                std::string_view folder) {
  if (!key.starts_with(fmt::format("{}{}/", prefix, folder))) malformed("is of another folder");
  key.remove_prefix(prefix.size());
  if (!is_our_leaf(key.substr(folder.size() + 1))) return;
  const auto size_bytes = parse_number(text_of(size));
  if (!size_bytes) malformed("lacks an object's size");
  page.objects.push_back({.name = std::string(key), .size_bytes = *size_bytes});
}

// Whether the node is `name` in the DAV: namespace, whatever prefix the server chose for that.
bool is_dav(Node node, std::string_view name) {
  const std::string_view full = node.name();
  const std::size_t colon = full.find(':');
  const bool prefixed = colon != std::string_view::npos;
  if (full.substr(prefixed ? colon + 1 : 0) != name) return false;
  const std::string declaration =
      prefixed ? fmt::format("xmlns:{}", full.substr(0, colon)) : "xmlns";
  for (; !node.empty(); node = node.parent()) {
    int attributes = 0;
    for (const pugi::xml_attribute attribute : node.attributes()) {
      if (declaration == attribute.name()) return std::string_view(attribute.value()) == "DAV:";
      if (++attributes > 64) malformed("has too many attributes");  // keeps the search linear
    }
  }
  return false;
}

Node dav_child(Node parent, std::string_view name) {
  return parent.find_child([&](Node child) { return is_dav(child, name); });
}

bool has_status(Node parent, std::string_view status) {
  const auto words = split(text_of(dav_child(parent, "status")), ' ');
  return words.size() > 1 && words[1] == status;
}

Node dav_property(Node response, std::string_view name) {
  for (const Node group : response.children()) {
    if (!is_dav(group, "propstat") || !has_status(group, "200")) continue;
    const Node property = dav_child(dav_child(group, "prop"), name);
    if (!property.empty()) return property;
  }
  return {};
}

Node load_multistatus(pugi::xml_document& document, std::string_view xml) {
  const Node root = load(document, xml);
  if (!is_dav(root, "multistatus")) malformed("is not WebDAV's");
  // A server that fails half-way may close the document and then say so.
  if (!trim(xml).ends_with('>')) malformed("is followed by an error");
  return root;
}

}  // namespace

Page parse_s3_page(std::string_view xml, std::string_view prefix, std::string_view folder) {
  pugi::xml_document document;
  const Node root = load(document, xml);
  if (std::string_view(root.name()) != "ListBucketResult") malformed("is not S3's");
  Page page;
  for (const Node entry : root.children("Contents")) {
    add_object(page, entry.child_value("Key"), entry.child("Size"), prefix, folder);
  }
  const std::string_view truncated = text_of(root.child("IsTruncated"));
  if (truncated == "false") return page;
  page.next_token = root.child_value("NextContinuationToken");
  if (truncated != "true" || page.next_token.empty()) malformed("does not say how it goes on");
  return page;
}

Page parse_azure_page(std::string_view xml, std::string_view prefix, std::string_view folder) {
  pugi::xml_document document;
  const Node root = load(document, xml);
  const Node blobs = root.child("Blobs");
  if (std::string_view(root.name()) != "EnumerationResults" || blobs.empty()) {
    malformed("is not Azure's");
  }
  Page page{.next_token = root.child_value("NextMarker")};
  for (const Node blob : blobs.children("Blob")) {
    const Node name = blob.child("Name");
    if (name.attribute("Encoded").as_bool()) continue;  // holds characters that ours never do
    add_object(page, name.child_value(), blob.child("Properties").child("Content-Length"), prefix,
               folder);
  }
  return page;
}

S3Error parse_s3_error(std::string_view xml) {
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size())) return {};
  const Node error = document.child("Error");
  const std::string code(plain_word(text_of(error.child("Code"))));
  // Garage and B2 answer AccessDenied, and say what they mean only in words.
  const std::string message = to_lower(text_of(error.child("Message")));
  const auto says = [&](std::string_view words) {
    return message.find(words) != std::string::npos;
  };
  return {.code = code,
          .region = std::string(plain_word(text_of(error.child("Region")))),
          .is_out_of_space = code.ends_with("QuotaExceeded") || says("quota is reached") ||
                             says("storage cap exceeded")};
}

std::vector<DavMember> parse_dav_members(std::string_view xml) {
  pugi::xml_document document;
  std::vector<DavMember> members;
  // Behind a reverse proxy the paths need not be the ones we asked for, so the collection itself
  // is known by having the shortest.
  std::size_t shortest = 0;
  std::size_t shortest_length = std::string::npos;
  for (const Node response : load_multistatus(document, xml).children()) {
    if (!is_dav(response, "response") || has_status(response, "404")) continue;
    const std::string_view href = text_of(dav_child(response, "href"));
    if (href.empty()) malformed("lacks a name");
    const std::string path = parse_url(href).path;
    if (path.size() < shortest_length) {
      shortest = members.size();
      shortest_length = path.size();
    }
    members.push_back(
        {.leaf = path.substr(path.rfind('/') + 1),
         .is_collection = !dav_child(dav_property(response, "resourcetype"), "collection").empty(),
         .size_bytes = parse_number(text_of(dav_property(response, "getcontentlength")))});
  }
  if (members.empty() || !members[shortest].is_collection) malformed("is not of a folder");
  members.erase(members.begin() + static_cast<std::ptrdiff_t>(shortest));
  return members;
}

std::optional<Space> parse_dav_space(std::string_view xml) {
  pugi::xml_document document;
  const Node response = dav_child(load_multistatus(document, xml), "response");
  // Nextcloud says "no limit" with a negative number.
  const auto free = parse_number(text_of(dav_property(response, "quota-available-bytes")));
  const auto used = parse_number(text_of(dav_property(response, "quota-used-bytes")));
  if (!free || !used || *free + *used < *free) return std::nullopt;
  return Space{.total_bytes = *free + *used, .free_bytes = *free};
}

}  // namespace strewfs::http
