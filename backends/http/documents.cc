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

void add_version(VersionPage& page, std::string_view key, std::string_view prefix,
                 std::optional<Timestamp> time, std::optional<std::uint64_t> size_bytes,
                 ObjectVersion version) {
  ++page.entry_count;
  if (!key.starts_with(prefix)) malformed("is of another folder");
  key.remove_prefix(prefix.size());
  if (!is_our_path(key)) return;
  if (!time || !(size_bytes || version.is_deletion)) malformed("lacks a version's time or size");
  if (key.size() + version.id.size() > 2 * kKiB) malformed("has a name that does not end");
  version.name = key;
  version.time = *time;
  version.size_bytes = size_bytes.value_or(0);
  page.versions.push_back(std::move(version));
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
    // ownCloud Infinite Scale gives a file's properties with 425 while it processes the file.
    const bool has_values = has_status(group, "200") || has_status(group, "425");
    if (!is_dav(group, "propstat") || !has_values) continue;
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

// Cuts a long listing into short documents, since a tree takes up to 30 times the size of its text.
// Each document has the listing's head, some whole entries, and the tags that close the head. The
// last one has the listing's own end instead.
class ListingBatches {
 public:
  // Parses one document, and returns the sum of `weight_of` its entries.
  using Parse = std::function<std::uint64_t(std::string_view xml, bool is_last)>;

  // `entry` is the name of an entry's element, without a prefix.
  ListingBatches(std::string_view entry, Parse parse) : entry_(entry), parse_(std::move(parse)) {}

  // Returns the weight of all entries.
  std::uint64_t read(const Feed& feed) {
    feed([this](std::string_view piece) {
      const std::uint64_t before = weight_;
      for (; !piece.empty(); piece.remove_prefix(std::min(piece.size(), kBatchBytes))) {
        text_ += piece.substr(0, kBatchBytes);
        if (text_.size() > kBatchBytes) parse_whole_entries();
      }
      return weight_ - before;
    });
    return weight_ + parse_(text_, true);
  }

  // A long name counts as several entries, since it takes the memory of several.
  static std::uint64_t weight_of(std::string_view name) { return 1 + (name.size() / 128); }

 private:
  static constexpr std::size_t kBatchBytes = 32 * kKiB;

  void find_head() {
    pugi::xml_document start;
    start.load_buffer(text_.data(), text_.size(), pugi::parse_default, pugi::encoding_utf8);
    const Node first = start.find_node([&](Node node) {
      const std::string_view name = node.name();
      return name.substr(name.find(':') + 1) == entry_;
    });
    if (first.offset_debug() < 1) malformed("goes on for too long without an entry");
    head_bytes_ = static_cast<std::size_t>(first.offset_debug()) - 1;
    for (Node open = first.parent(); open.type() == pugi::node_element; open = open.parent()) {
      closing_tags_ += fmt::format("</{}>", open.name());
    }
  }

  // Where the last whole entry ends; 0 if there is none.
  std::size_t end_of_entries() const {
    for (std::size_t end = text_.size(); end > head_bytes_;) {
      const std::size_t tag = text_.rfind("</", end - 1);
      if (tag == std::string::npos || tag < head_bytes_) break;
      const std::string_view rest = std::string_view(text_).substr(tag + 2, end - tag - 1);
      const std::string_view name = rest.substr(0, rest.find('>'));
      if (name.size() < rest.size() && trim(name.substr(name.find(':') + 1)) == entry_) {
        return tag + 2 + name.size() + 1;
      }
      end = tag;
    }
    return 0;
  }

  void parse_whole_entries() {
    if (closing_tags_.empty()) find_head();
    if (const std::size_t end = end_of_entries(); end > 0) {
      const std::uint64_t weight = parse_(text_.substr(0, end) + closing_tags_, false);
      weight_ += std::max<std::uint64_t>(weight, divide_up(end - head_bytes_, kKiB));
      text_.erase(head_bytes_, end - head_bytes_);
    }
    if (text_.size() > kBatchBytes) malformed("has an entry that does not end");
  }

  const std::string_view entry_;
  const Parse parse_;
  std::string text_;  // the head, and what has not been parsed yet
  std::size_t head_bytes_ = 0;
  std::string closing_tags_;
  std::uint64_t weight_ = 0;
};

}  // namespace

Page parse_s3_page(const Feed& feed, std::string_view prefix, std::string_view folder) {
  Page page;
  std::string last_key;
  const auto parse = [&](std::string_view xml, bool is_last) {
    pugi::xml_document document;
    const Node root = load(document, xml);
    if (std::string_view(root.name()) != "ListBucketResult") malformed("is not S3's");
    std::uint64_t weight = 0;
    for (const Node entry : root.children("Contents")) {
      add_object(page, entry.child_value("Key"), entry.child("Size"), prefix, folder);
      weight += ListingBatches::weight_of(entry.child_value("Key"));
      last_key = entry.child_value("Key");
    }
    const std::string_view truncated = text_of(root.child("IsTruncated"));
    if (!is_last || truncated == "false") return weight;
    page.next_token = root.child_value("NextContinuationToken");
    // Only ListObjectsV2 has a KeyCount.
    if (page.next_token.empty() && root.child("KeyCount").empty()) {
      if (!text_of(root.child("NextMarker")).empty()) last_key = root.child_value("NextMarker");
      if (!last_key.empty()) page.next_token = kMarkerToken + last_key;
    }
    if (truncated != "true" || page.next_token.empty()) malformed("does not say how it goes on");
    return weight;
  };
  page.entry_count = ListingBatches("Contents", parse).read(feed);
  return page;
}

Page parse_azure_page(const Feed& feed, std::string_view prefix, std::string_view folder) {
  Page page;
  const auto parse = [&](std::string_view xml, bool /*is_last*/) {
    pugi::xml_document document;
    const Node root = load(document, xml);
    const Node blobs = root.child("Blobs");
    if (std::string_view(root.name()) != "EnumerationResults" || blobs.empty()) {
      malformed("is not Azure's");
    }
    page.next_token = root.child_value("NextMarker");
    std::uint64_t weight = 0;
    for (const Node blob : blobs.children("Blob")) {
      const Node name = blob.child("Name");
      weight += ListingBatches::weight_of(name.child_value());
      if (name.attribute("Encoded").as_bool()) continue;  // holds characters that ours never do
      add_object(page, name.child_value(), blob.child("Properties").child("Content-Length"), prefix,
                 folder);
    }
    return weight;
  };
  page.entry_count = ListingBatches("Blob", parse).read(feed);
  return page;
}

VersionPage parse_s3_versions(std::string_view xml, std::string_view prefix) {
  pugi::xml_document document;
  const Node root = load(document, xml);
  const std::string_view kind = root.name();
  // A server that does not know the request takes it for a plain listing.
  if (kind == "ListBucketResult") fail(Fault::kFailed, "the server lists no versions");
  if (kind != "ListVersionsResult" && kind != "ListBucketVersionsResult") malformed("is not S3's");
  VersionPage page;
  for (const Node entry : root.children()) {
    const bool is_deletion = std::string_view(entry.name()) == "DeleteMarker";
    if (!is_deletion && std::string_view(entry.name()) != "Version") continue;
    add_version(page, entry.child_value("Key"), prefix,
                parse_iso_date(text_of(entry.child("LastModified"))),
                parse_number(text_of(entry.child("Size"))),
                {.id = entry.child_value("VersionId"), .is_deletion = is_deletion});
  }
  if (text_of(root.child("IsTruncated")) == "false") return page;
  const std::string key = root.child_value("NextKeyMarker");
  const std::string id = root.child_value("NextVersionIdMarker");
  if (key.empty()) malformed("does not say how it goes on");
  page.next["key-marker"] = key;
  if (!id.empty()) page.next["version-id-marker"] = id;
  return page;
}

// A version's id is the time at which it was made. Azure lists no deletions.
VersionPage parse_azure_versions(std::string_view xml, std::string_view prefix) {
  pugi::xml_document document;
  const Node root = load(document, xml);
  if (std::string_view(root.name()) != "EnumerationResults" || root.child("Blobs").empty()) {
    malformed("is not Azure's");
  }
  VersionPage page;
  for (const Node blob : root.child("Blobs").children("Blob")) {
    if (blob.child("Name").attribute("Encoded").as_bool()) continue;
    const Node properties = blob.child("Properties");
    const std::string id = blob.child_value("VersionId");
    std::optional<Timestamp> time = parse_iso_date(id);
    const auto modified = parse_date(text_of(properties.child("Last-Modified")));
    // A blob from before versioning was turned on gets its id only once it is overwritten.
    if (modified && (!time || *modified < time->seconds - 1)) time = Timestamp{*modified};
    add_version(page, blob.child_value("Name"), prefix, time,
                parse_number(text_of(properties.child("Content-Length"))), {.id = id});
  }
  if (const std::string marker = root.child_value("NextMarker"); !marker.empty()) {
    page.next["marker"] = marker;
  }
  return page;
}

std::optional<std::string> find_in_document(std::string_view xml, const std::string& path) {
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size()) ||
      path.substr(0, path.find('/')) != document.document_element().name()) {
    return std::nullopt;
  }
  return std::string(text_of(document.first_element_by_path(path.c_str())));
}

std::string header_named_in(std::string_view error) {
  const std::string text = to_lower(error);
  for (const char* start : {"content-md5", "x-amz-", "x-ms-", "x-goog-"}) {
    const std::size_t at = text.find(start);
    if (at == std::string::npos) continue;
    const std::size_t end = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-", at);
    return std::string(plain_word(std::string_view(text).substr(at, end - at)));
  }
  return "";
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
          .header = header_named_in(message),
          .is_out_of_space = code.ends_with("QuotaExceeded") || says("quota is reached") ||
                             says("storage cap exceeded")};
}

std::vector<DavMember> parse_dav_members(const Feed& feed) {
  std::vector<DavMember> members;
  // Behind a reverse proxy the paths need not be the ones we asked for, so the collection itself
  // is known by having the shortest.
  std::size_t shortest = 0;
  std::size_t shortest_length = std::string::npos;
  const auto parse = [&](std::string_view xml, bool /*is_last*/) {
    pugi::xml_document document;
    std::uint64_t weight = 0;
    for (const Node response : load_multistatus(document, xml).children()) {
      if (!is_dav(response, "response") || has_status(response, "404")) continue;
      const std::string_view href = text_of(dav_child(response, "href"));
      if (href.empty()) malformed("lacks a name");
      const std::string path = path_of_href(href);
      if (path.size() < shortest_length) {
        shortest = members.size();
        shortest_length = path.size();
      }
      members.push_back(
          {.leaf = path.substr(path.rfind('/') + 1),
           .is_collection =
               !dav_child(dav_property(response, "resourcetype"), "collection").empty(),
           .size_bytes = parse_number(text_of(dav_property(response, "getcontentlength")))});
      weight += ListingBatches::weight_of(members.back().leaf);
    }
    return weight;
  };
  ListingBatches("response", parse).read(feed);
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
