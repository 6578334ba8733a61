#include "backends/webdav.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include "backends/http/documents.h"
#include "backends/http/login.h"
#include "backends/http/refusal.h"
#include "backends/object_name.h"
#include "backends/retry.h"
#include "base/mutex.h"
#include "base/text.h"
#include "crypto/base64.h"

namespace strewfs {
namespace {

using http::Request;
using http::Response;
using Members = std::vector<http::DavMember>;

// Enough that a server which fails at random is not taken for full.
constexpr int kTriesUntilFull = 4;
// No object can have this name, so listings leave it out.
constexpr const char* kEmptyFileName = "strewfs.probe";

Secret authorization_for(const WebDavOptions& options) {
  if (!options.bearer_token.empty()) {
    return Secret(fmt::format("Bearer {}", options.bearer_token.reveal()));
  }
  if (options.user.empty()) return {};
  const Secret pair(fmt::format("{}:{}", options.user, options.password.reveal()));
  const Secret encoded(to_base64(as_bytes(pair.reveal())));
  return Secret(fmt::format("Basic {}", encoded.reveal()));
}

bool have_same_authorization(const WebDavOptions& left, const WebDavOptions& right) {
  return authorization_for(left).reveal() == authorization_for(right).reveal();
}

bool says_stored(const Response& response) {
  return response.status == 200 || response.status == 201 || response.status == 204;
}

bool may_lack_parent(const Response& response) {
  return response.status == 404 || response.status == 409 || response.status == 500;
}

// Paths here are the server's: decoded, from its top, with no slash at the end.
class WebDav final : public http::Protocol {
 public:
  WebDav(const WebDavOptions& options, const http::ClientOptions& client, Clock& clock)
      : root_(http::parse_url(options.url)),
        login_(options, have_same_authorization),
        client_(client, clock) {}

  // nginx answers a full disk with 500, and rclone with 405. Both mean other things too, so a
  // server counts as full only if it keeps taking an empty file while it refuses this one.
  void put(const ObjectName& name, ByteView bytes, Call& call) override {
    for (int tries = 1;; ++tries) {
      const Response response = upload(path_of(name), bytes, call);
      if (says_stored(response)) {
        if (bytes.size() >= unfit_bytes_) unfit_bytes_ = SIZE_MAX;
        return;
      }
      const bool may_be_full = response.status == 500 || response.status == 405;
      if (!may_be_full || bytes.empty() || !takes_empty_file(call)) {
        if (may_lack_parent(response)) http::fail_for_now(response);
        report(response);
      }
      if (tries < kTriesUntilFull && unfit_bytes_ == SIZE_MAX) continue;
      unfit_bytes_ = bytes.size();
      fail(Fault::kFull,
           "out of space or quota (the server answers {} to {}, and takes an empty file)",
           response.status, format_size(bytes.size()));
    }
  }

  Response get(const ObjectName& name, Request request, Call& call) override {
    request.origin = root_.origin;
    request.path = path_of(name);
    Response response = send(request, call);
    if (!response.redirect.empty()) return client_.follow(request, std::move(response), call);
    if (response.ok() || response.status == 416) return response;
    // A share server says so of bytes that fail its own check.
    if (response.status == 410) fail(Fault::kCorrupt, "{} is damaged on the server", name);
    if (response.status != 404) report(name, response);
    confirm_absent(path_of(name), call);
    fail(Fault::kNotFound, "{} is missing", name);
  }

  http::Page list(const std::string& folder, const std::string& /*token*/, Call& call) override {
    const std::optional<Members> members = members_of(path_of(folder), call);
    if (members) return {.objects = objects_among(*members, folder)};
    if (folder == kMarkerFolder) {
      first_missing(path_of(folder), call);  // a new volume asks this before its root is made
    } else {
      confirm_absent(path_of(folder), call);
    }
    return {};
  }

  void remove(const ObjectName& name, Call& call) override {
    const Response response = send_delete(path_of(name), call);
    if (response.status == 404) {
      confirm_absent(path_of(name), call);
    } else if (!response.ok()) {
      report(name, response);
    }
  }

  void create(Call& call) override {
    if (members_of(root_.path, call)) return;
    std::string path = first_missing(root_.path, call);
    while (true) {
      if (!try_to_make(path, call)) throw PassingError("the server did not make the folder");
      if (path == root_.path) return;
      path = root_.path.substr(0, root_.path.find('/', path.size() + 1));
    }
  }

  std::optional<Space> space(Call& call) override {
    const Response response =
        propfind(root_.path, "0", "<quota-available-bytes/><quota-used-bytes/>", call);
    if (response.status == 404) report_missing_root();
    if (response.status != 207) report(response);
    return http::parse_dav_space(response.body);
  }

  bool renew_credentials() override { return login_.renew(); }

 private:
  static std::vector<ObjectInfo> objects_among(const Members& members, const std::string& folder) {
    std::vector<ObjectInfo> objects;
    for (const http::DavMember& member : members) {
      if (member.is_collection || !is_our_leaf(member.leaf)) continue;
      if (!member.size_bytes) throw PassingError("the server's listing lacks an object's size");
      objects.push_back({.name = folder + "/" + member.leaf, .size_bytes = *member.size_bytes});
    }
    return objects;
  }

  std::string path_of(const std::string& name) const { return root_.path + "/" + name; }

  Response send(Request request, Call& call) {
    request.origin = root_.origin;
    const auto login = login_.current();
    const Secret authorization = authorization_for(*login);
    if (!authorization.empty()) request.headers["authorization"] = authorization.reveal();
    Response response = client_.send(request, call);
    if (response.status == 401 || response.status == 403) login_.retry_if_outdated(login);
    return response;
  }

  // Nextcloud's trash has no age limit, and would keep old shares of the key.
  Response send_delete(const std::string& path, Call& call) {
    return send({.method = "DELETE", .path = path, .headers = {{"x-nc-skip-trashbin", "true"}}},
                call);
  }

  Response send_put(const std::string& path, ByteView bytes, Call& call) {
    return send({.method = "PUT",
                 .path = path,
                 .headers = {{"content-type", "application/octet-stream"}},
                 .body = bytes},
                call);
  }

  Response upload(const std::string& path, ByteView bytes, Call& call) {
    const std::string folder(folder_of(path));
    // First, because learning of a missing folder from the PUT would cost a whole upload.
    if (!is_known(folder)) make_folder(folder, call);
    Response response = send_put(path, bytes, call);
    set_known(folder, says_stored(response));
    return response;
  }

  bool takes_empty_file(Call& call) {
    const std::string path = path_of(kEmptyFileName);
    if (!says_stored(send_put(path, {}, call))) return false;
    send_delete(path, call);
    return true;
  }

  Response propfind(const std::string& path, const char* depth, std::string_view properties,
                    Call& call, std::function<void(std::string_view)> take_body = {}) {
    const std::string body = fmt::format(
        R"(<?xml version="1.0" encoding="utf-8"?><propfind xmlns="DAV:"><prop>{}</prop></propfind>)",
        properties);
    return send({.method = "PROPFIND",
                 .path = path + "/",
                 .headers = {{"depth", depth}, {"content-type", "application/xml; charset=utf-8"}},
                 .body = as_bytes(body),
                 .take_body = std::move(take_body)},
                call);
  }

  // Nothing if the server answers 404.
  std::optional<Members> members_of(const std::string& path, Call& call) {
    const bool is_ours = path.starts_with(root_.path + "/");
    const std::string folder = is_ours ? path.substr(root_.path.size() + 1) : path;
    const auto feed = [&](const http::ListingSink& sink) {
      const Response response = propfind(path, "1", "<resourcetype/><getcontentlength/>", call,
                                         client_.within_allowance(folder, sink));
      if (response.status == 404) fail(Fault::kNotFound, "{} is missing", printable(path));
      if (response.status != 207) report(response);
    };
    try {
      return http::parse_dav_members(feed);
    } catch (const Error& error) {
      if (error.fault() != Fault::kNotFound) throw;
      return std::nullopt;
    }
  }

  // A gateway whose server is down answers 404 too, so absence is believed only from a listing.
  // Returns `path` or the ancestor of it that its own parent does not list.
  std::string first_missing(std::string path, Call& call) {
    for (; !path.empty(); path = std::string(folder_of(path))) {
      const std::string parent(folder_of(path));
      const std::optional<Members> members = members_of(parent, call);
      if (!members) continue;
      const std::string leaf = path.substr(parent.size() + 1);
      if (std::ranges::find(*members, leaf, &http::DavMember::leaf) == members->end()) return path;
      throw PassingError(fmt::format("the server lists {} but answers 404", printable(path)));
    }
    report_missing_root();
  }

  void confirm_absent(const std::string& path, Call& call) {
    if (first_missing(path, call).size() <= root_.path.size()) report_missing_root();
  }

  // False if the parent may be missing. Servers do not agree on how to say "it exists".
  bool try_to_make(const std::string& path, Call& call) {
    const Response response = send({.method = "MKCOL", .path = path + "/"}, call);
    if (may_lack_parent(response)) return false;
    const bool exists = response.status == 405 || response.status == 406 || response.status == 423;
    if (!response.ok() && !exists) report(response);
    return true;
  }

  // Never makes the root. Whether it worked is left to the PUT, since 409 can mean "exists" too.
  void make_folder(const std::string& path, Call& call) {
    if (path.size() <= root_.path.size()) {
      if (!members_of(root_.path, call)) confirm_absent(root_.path, call);
    } else if (!try_to_make(path, call)) {
      make_folder(std::string(folder_of(path)), call);
      try_to_make(path, call);
    }
  }

  bool is_known(const std::string& folder) {
    const Lock lock(mutex_);
    return known_folders_.contains(folder);
  }

  void set_known(const std::string& folder, bool known) {
    const Lock lock(mutex_);
    if (known) {
      known_folders_.insert(folder);
    } else {
      known_folders_.erase(folder);
    }
  }

  [[noreturn]] void report_missing_root() const {
    fail(Fault::kUnavailable, "there is no WebDAV folder at {}; check url",
         printable(root_.origin + root_.path));
  }

  [[noreturn]] static void report(const ObjectName& name, const Response& response) {
    if (response.status != 423 && response.status != 425) report(response);
    throw http::ObjectBusy(
        fmt::format("{} is {} (the server answered {})", name,
                    response.status == 423 ? "locked" : "still being processed", response.status),
        response.retry_after);
  }

  [[noreturn]] static void report(const Response& response) {
    if (response.status == 401) {
      throw LoginRefused(
          "the credentials were refused (the server answered 401); check user and password, or "
          "bearer_token");
    }
    http::fail_by_status(response);
  }

  const http::Url root_;
  http::Login<WebDavOptions> login_;
  http::Client client_;
  // The size that last did not fit, until one as large does. Meanwhile a single try is believed.
  std::atomic<std::size_t> unfit_bytes_ = SIZE_MAX;
  Mutex mutex_;
  std::set<std::string> known_folders_ GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<http::Protocol> make_protocol(const WebDavOptions& options,
                                              const http::ClientOptions& client, Clock& clock) {
  return std::make_unique<WebDav>(options, client, clock);
}

}  // namespace strewfs
