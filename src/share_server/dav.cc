#include "share_server/dav.h"

#include <algorithm>
#include <array>
#include <set>

#include "backends/http/syntax.h"
#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "config/url.h"
#include "crypto/base64.h"

namespace strewfs::serve {
namespace {

constexpr std::size_t kMostPathBytes = 512;
constexpr std::uint64_t kMostIgnoredBodyBytes = 64 * kKiB;
constexpr std::uint64_t kMostListingBytes = 32 * kMiB;
constexpr std::string_view kMethods = "GET, PUT, DELETE, MKCOL, PROPFIND";
// HTTP's two, sabre/dav's, ownCloud's chunks, and resumable uploads.
constexpr std::array kPartialUpdateHeaders = {"content-range", "range",           "x-update-range",
                                              "oc-chunked",    "oc-chunk-offset", "upload-offset"};

Reply say(unsigned status, std::string_view text, std::map<std::string, std::string> headers = {}) {
  headers["Content-Type"] = "text/plain";
  return {status, Body(fmt::format("{}\n", text)), std::move(headers)};
}

// What is left needs no escaping in a URL, in XML or in a log.
std::optional<std::string> parse_path(std::string_view target) {
  if (!target.starts_with('/') || target.size() > kMostPathBytes || !is_made_of(target, "/-_.") ||
      target.find("/.") != std::string_view::npos || target.find("//") != std::string_view::npos) {
    return std::nullopt;
  }
  target.remove_prefix(1);
  if (target.ends_with('/')) target.remove_suffix(1);
  return std::string(target);
}

// Nothing for any form but "bytes=FIRST-" and "bytes=FIRST-LAST", which HTTP lets a server ignore.
std::optional<Range> parse_range(std::string_view header, std::uint64_t object_bytes) {
  constexpr std::string_view kUnit = "bytes=";
  const std::size_t dash = header.find('-');
  if (!header.starts_with(kUnit) || dash == std::string_view::npos) return std::nullopt;
  const auto first = http::parse_number(header.substr(kUnit.size(), dash - kUnit.size()));
  const auto last = header.ends_with('-') ? std::optional<std::uint64_t>(UINT64_MAX)
                                          : http::parse_number(header.substr(dash + 1));
  if (!first || !last || *last < *first) return std::nullopt;
  if (*first >= object_bytes) return Range();
  return Range{*first, std::min(*last, object_bytes - 1) - *first + 1};
}

std::string describe_member(std::string_view href, std::string_view properties) {
  return fmt::format(
      "<response><href>{}</href><propstat><prop>{}</prop><status>HTTP/1.1 200 OK</status>"
      "</propstat></response>",
      href, properties);
}

// A server that ignored one of these would replace the whole object with a part of it.
bool asks_for_partial_update(const Request& request) {
  return std::ranges::any_of(kPartialUpdateHeaders,
                             [&](const char* name) { return request.headers.contains(name); });
}

Reply reply_to(const Error& error) {
  if (error.fault() == Fault::kFull) return say(507, "The server is out of space.");
  if (error.fault() == Fault::kCorrupt) return say(410, "The stored copy is damaged.");
  return say(503, "The server cannot do that now; its log says why.");
}

}  // namespace

std::string_view Request::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

Dav::Dav(const ServerConfig& config, DedupStore& dedup_store, std::uint64_t memory_bytes)
    : store_(dedup_store),
      max_body_bytes_(config.max_body_bytes),
      gate_(system_clock(), memory_bytes) {
  for (const ServerUser& user : config.users) {
    const Secret pair(fmt::format("{}:{}", user.name, user.secret.reveal()));
    accounts_.push_back({user.name, sha256(as_bytes(pair.reveal()))});
    rooms_.try_emplace(user.name, system_clock(), memory_bytes);
  }
}

// Compares digests, and with every account, so that its time tells neither lengths nor names.
std::optional<std::string> Dav::authenticate(std::string_view authorization) const {
  constexpr std::string_view kScheme = "basic ";
  if (to_lower(authorization.substr(0, kScheme.size())) != kScheme) return std::nullopt;
  const Secret pair(from_base64(trim(authorization.substr(kScheme.size()))).value_or(""));
  const Digest given = sha256(as_bytes(pair.reveal()));
  std::optional<std::string> user;
  for (const Account& account : accounts_) {
    if (equal_in_constant_time(given, account.credentials)) user = account.name;
  }
  return user;
}

std::optional<Reply> Dav::find_refusal(const Request& request, Admission& admission) const {
  const auto user = authenticate(request.header("authorization"));
  if (!user) {
    return say(401, "The user or the secret is wrong.",
               {{"WWW-Authenticate", R"(Basic realm="strewfs")"}});
  }
  admission.user = *user;
  const bool is_for_folder = request.method == "PROPFIND" || request.method == "MKCOL";
  const bool is_put = request.method == "PUT";
  if (!is_for_folder && !is_put && request.method != "GET" && request.method != "DELETE") {
    return say(405, "That method is not served.", {{"Allow", std::string(kMethods)}});
  }
  const auto path = parse_path(request.target);
  if (!path || (!is_for_folder && request.target.ends_with('/'))) {
    return say(400, "A path has names of letters, digits and -_. that do not start with a dot.");
  }
  if (is_put && asks_for_partial_update(request)) {
    return say(400, "A PUT stores a whole object; send no range or offset.");
  }
  if (is_put &&
      !std::set<std::string_view>{"", "identity"}.contains(request.header("content-encoding"))) {
    return say(415, "A PUT stores its body as it is; send no Content-Encoding.");
  }
  if (!admission.body_bytes) return say(411, "Send a Content-Length.");
  const std::uint64_t most_bytes = is_put ? max_body_bytes_ : kMostIgnoredBodyBytes;
  if (*admission.body_bytes > most_bytes) {
    return say(413, fmt::format("The body is over the limit of {}.", format_size(most_bytes)));
  }
  admission.path = *path;
  return std::nullopt;
}

Admission Dav::admit(const Request& request) const {
  Admission admission;
  if (!request.headers.contains("transfer-encoding")) {
    const std::string_view length = request.header("content-length");
    admission.body_bytes = http::parse_number(length.empty() ? "0" : length);
  }
  admission.refusal = find_refusal(request, admission);
  return admission;
}

std::unique_ptr<MemoryGate::Pass> Dav::wait_for_room(const std::string& user,
                                                     std::uint64_t body_bytes) {
  if (body_bytes <= Body::kMostInMemoryBytes) return nullptr;
  return std::make_unique<MemoryGate::Pass>(rooms_.at(user), body_bytes);
}

Reply Dav::answer(const Request& request, const Admission& admission, const Body& body) {
  try {
    return dispatch(request, admission, body);
  } catch (const Error& error) {
    log::warning("{} {} for {}: {}", request.method, admission.path, admission.user, error.what());
    return reply_to(error);
  }
}

Reply Dav::dispatch(const Request& request, const Admission& admission, const Body& body) {
  if (request.method == "GET") return get(admission, request.header("range"));
  if (request.method == "PROPFIND") return propfind(admission, request.header("depth"));
  if (request.method == "DELETE") {
    return {store_.remove(admission.user, admission.path) ? 204U : 404U};
  }
  if (request.method == "PUT") {
    // The body, a container made of it, and its recipe.
    const MemoryGate::Pass memory(gate_, 3 * body.size());
    store_.put(admission.user, admission.path, as_bytes(body.read_all()));
  }
  return {201};  // to MKCOL too: every folder exists
}

Reply Dav::get(const Admission& admission, std::string_view range_header) {
  const std::optional<Stored> object = store_.find(admission.user, admission.path);
  if (!object) return say(404, "There is no such object.");
  const std::optional<Range> part = parse_range(range_header, object->size_bytes);
  if (part && part->size == 0) {
    return say(416, "The object ends before that range.",
               {{"Content-Range", fmt::format("bytes */{}", object->size_bytes)}});
  }
  const Range range = part.value_or(Range{0, object->size_bytes});
  Reply reply{.status = part ? 206U : 200U,
              .headers = {{"Content-Type", "application/octet-stream"}},
              .pass = wait_for_room(admission.user, range.size)};
  if (part) {
    reply.headers["Content-Range"] =
        fmt::format("bytes {}-{}/{}", range.offset, range.end() - 1, object->size_bytes);
  }
  const MemoryGate::Pass memory(gate_, 2 * range.size);
  reply.body.append(store_.read(*object, range));
  return reply;
}

// It gives no space figures: the backend's would tell what others hold.
Reply Dav::propfind(const Admission& admission, std::string_view depth) {
  if (depth != "0" && depth != "1") return say(403, "Send Depth: 0 or Depth: 1.");
  store_.confirm_current();
  const std::string href = admission.path.empty() ? "/" : "/" + admission.path + "/";
  const auto walk = [&](const std::function<void(const std::string&)>& add) {
    add(describe_member(href, "<resourcetype><collection/></resourcetype>"));
    if (depth == "0") return;
    store_.walk_folder(admission.user, admission.path, [&](std::string_view leaf, auto size) {
      add(describe_member(
          href + std::string(leaf),
          fmt::format("<resourcetype/><getcontentlength>{}</getcontentlength>", size)));
    });
  };
  std::uint64_t listing_bytes = 0;
  walk([&](const std::string& member) { listing_bytes += member.size(); });
  if (listing_bytes > kMostListingBytes) return say(403, "The folder is too large to list.");

  Reply reply{.status = 207,
              .headers = {{"Content-Type", "application/xml; charset=utf-8"}},
              .pass = wait_for_room(admission.user, listing_bytes)};
  reply.body.append(R"(<?xml version="1.0" encoding="utf-8"?><multistatus xmlns="DAV:">)");
  walk([&](const std::string& member) { reply.body.append(member); });
  reply.body.append("</multistatus>");
  return reply;
}

}  // namespace strewfs::serve
