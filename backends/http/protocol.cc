#include "backends/http/protocol.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <limits>
#include <set>
#include <utility>

#include "backends/http/refusal.h"
#include "backends/object_name.h"
#include "backends/retry.h"
#include "base/text.h"
#include "crypto/hash.h"

namespace strewfs::http {
namespace {

// A body without a stated length ends when the connection does, and so may have been cut.
bool is_whole_object(const Response& response) {
  return response.status == 200 && (response.headers.contains("content-length") ||
                                    response.headers.contains("transfer-encoding"));
}

bool says_object_ends_before(const Response& response, std::uint64_t end) {
  if (response.status != 206) return response.status == 416 || is_whole_object(response);
  // Only the total counts: some servers describe an empty range in ways that do not parse.
  const std::string_view range = response.header("content-range");
  return parse_number(range.substr(range.rfind('/') + 1)).value_or(end) < end;
}

bool may_have_size(const Response& response, std::uint64_t size_bytes) {
  if (!response.is_cut_off) return response.received_bytes == size_bytes;
  const auto stated = parse_number(response.header("content-length"));
  return stated ? *stated == size_bytes : response.received_bytes <= size_bytes;
}

void check_window(const ObjectName& name, const Window& window, const Response& response) {
  const bool has_bytes = response.status == 200 || response.status == 206;
  if (has_bytes && response.window_bytes == window.out.size()) return;
  if (says_object_ends_before(response, window.offset + window.out.size())) {
    fail(Fault::kCorrupt, "{} is cut short", name);
  }
  throw PassingError(fmt::format("the server sent only a part of what was asked of {}", name));
}

// How far a server's clock is ahead of ours. Date has whole seconds, and takes a while to arrive.
std::int64_t lead_of(std::optional<std::int64_t> server_time, Clock& clock) {
  constexpr std::int64_t kNoiseSeconds = 5;
  const std::int64_t lead = server_time ? *server_time - clock.calendar().seconds : 0;
  return std::abs(lead) > kNoiseSeconds ? lead : 0;
}

class RetryingBackend final : public Backend, public VersionStore {
 public:
  RetryingBackend(std::unique_ptr<Protocol> protocol, const ListingLimits& limits, Clock& clock)
      : protocol_(std::move(protocol)),
        limits_(limits),
        clock_(clock),
        retrier_(limits.timeout, clock, [this] { return protocol_->renew_credentials(); }) {}

  bool is_remote() const override { return true; }
  VersionStore* versions() override { return protocol_->versions() != nullptr ? this : nullptr; }

  void put(const ObjectName& name, ByteView bytes, Call& call) override {
    check_our_path(name);
    persist(call, [&] { protocol_->put(name, bytes, call); }, Retrier::Access::kWrite);
  }

  void get(const ObjectName& name, std::uint64_t offset, MutableByteView out, Call& call) override {
    get_version({.name = name}, offset, out, call);
  }

  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) override {
    return get_whole_version({.name = name}, max_bytes, call);
  }

  void get_version(const ObjectVersion& version, std::uint64_t offset, MutableByteView out,
                   Call& call) override {
    const ObjectName& name = version.name;
    check_our_path(name);
    if (out.empty()) return;  // HTTP has no empty range
    if (offset > std::numeric_limits<std::int64_t>::max() - out.size()) {
      fail(Fault::kCorrupt, "{} is cut short", name);
    }
    const Window window{.offset = offset, .out = out};
    const Request request{
        .headers = {{"range", fmt::format("bytes={}-{}", offset, offset + out.size() - 1)}},
        .window = window};
    persist(call, [&] { check_window(name, window, fetch(version, request, call)); });
  }

  std::string get_whole_version(const ObjectVersion& version, std::size_t max_bytes,
                                Call& call) override {
    const ObjectName& name = version.name;
    check_our_path(name);
    Response response;
    persist(call, [&] {
      response = fetch(version, {.max_reply_bytes = max_bytes}, call);
      if (!is_whole_object(response)) {
        throw PassingError(fmt::format("the server may have sent only a part of {}", name));
      }
    });
    if (response.too_large) {
      fail(Fault::kCorrupt, "{} is larger than the {} it may have", name, format_size(max_bytes));
    }
    return std::move(response.body);
  }

  std::vector<ObjectInfo> list(const std::string& folder, Call& call) override {
    check_our_path(folder);
    std::vector<ObjectInfo> objects;
    std::set<Digest> tokens_seen;
    ListingAllowance allowance(limits_, folder, clock_);  // each page has its own as well
    for (Page page;;) {
      persist(call, [&] { page = protocol_->list(folder, page.next_token, call); });
      std::ranges::move(page.objects, std::back_inserter(objects));
      if (page.next_token.empty()) return objects;
      allowance.spend(1 + page.entry_count);
      if (!tokens_seen.insert(sha256(as_bytes(page.next_token))).second) {
        fail(Fault::kUnavailable, "the server's listing of {} does not end", folder);
      }
    }
  }

  std::vector<ObjectVersion> list_versions(const std::string& prefix, Call& call) override {
    check_our_path(folder_of(prefix));
    VersionProtocol& protocol = *protocol_->versions();
    std::vector<ObjectVersion> versions;
    ListingAllowance allowance(limits_, std::string(folder_of(prefix)), clock_);
    for (VersionPage page;;) {
      const Query position = std::move(page.next);
      persist(call, [&] { page = protocol.list_versions(prefix, position, call); });
      const std::int64_t lead = lead_of(page.server_time, clock_);
      for (ObjectVersion& version : page.versions) version.time.seconds -= lead;
      std::ranges::move(page.versions, std::back_inserter(versions));
      if (page.next.empty()) break;
      allowance.spend(1 + page.entry_count);
      if (page.next == position) {
        fail(Fault::kUnavailable, "the server's listing of {} does not end", prefix);
      }
    }
    // Times are coarse, so the server's order decides between versions that have the same.
    if (protocol.lists_newest_first()) std::ranges::reverse(versions);
    std::ranges::stable_sort(versions, {}, &ObjectVersion::time);
    return versions;
  }

  Retention retention(Call& call) override {
    Retention retention = Retention::kUnknown;
    persist(call, [&] { retention = protocol_->versions()->retention(call); });
    return retention;
  }

  void remove(const ObjectName& name, Call& call) override {
    check_our_path(name);
    persist(call, [&] { protocol_->remove(name, call); }, Retrier::Access::kWrite);
  }

  void create(Call& call) override {
    persist(call, [&] { protocol_->create(call); }, Retrier::Access::kWrite);
  }

  std::optional<Space> space(Call& call) override {
    std::optional<Space> space;
    persist(call, [&] { space = protocol_->space(call); });
    return space;
  }

 private:
  // Go's servers guess a content type from the first bytes, so an object can be called a web page.
  // A real one, from a login portal, must still not pass for a damaged object. The listing tells
  // them apart: what has the object's size goes on to its tag.
  Response fetch(const ObjectVersion& version, Request request, Call& call) {
    request.wants_object = true;
    if (!version.id.empty()) request.query[protocol_->versions()->version_parameter()] = version.id;
    Response response = protocol_->get(version.name, std::move(request), call);
    if (!response.is_labelled_web_page()) return response;
    const std::optional<std::uint64_t> size_bytes =
        version.id.empty() ? listed_size(version.name, call) : version.size_bytes;
    if (!size_bytes || !may_have_size(response, *size_bytes)) throw PassingError(kWebPageProblem);
    return response;
  }

  std::optional<std::uint64_t> listed_size(const ObjectName& name, Call& call) {
    const std::vector<ObjectInfo> listed = list(std::string(folder_of(name)), call);
    const auto object = std::ranges::find(listed, name, &ObjectInfo::name);
    return object == listed.end() ? std::nullopt : std::optional(object->size_bytes);
  }

  void persist(Call& call, const std::function<void()>& attempt,
               Retrier::Access access = Retrier::Access::kRead) {
    bool is_object_busy = false;
    try {
      retrier_.run(access, call, [&] {
        is_object_busy = false;
        try {
          attempt();
        } catch (const ObjectBusy&) {
          is_object_busy = true;
          call.note_progress();  // the server is not silent
          throw;
        }
      });
    } catch (const Error& error) {
      if (!is_object_busy || error.fault() != Fault::kUnavailable || call.cancelled()) throw;
      throw Error(Fault::kFailed, error.what());
    }
  }

  const std::unique_ptr<Protocol> protocol_;
  const ListingLimits limits_;
  Clock& clock_;
  Retrier retrier_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(std::unique_ptr<Protocol> protocol,
                                      const ListingLimits& limits, Clock& clock) {
  return std::make_shared<RetryingBackend>(std::move(protocol), limits, clock);
}

}  // namespace strewfs::http
