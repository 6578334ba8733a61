#include "backends/http/protocol.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <set>
#include <utility>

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

class RetryingBackend final : public Backend {
 public:
  RetryingBackend(std::unique_ptr<Protocol> protocol, const ListingLimits& limits, Clock& clock)
      : protocol_(std::move(protocol)), limits_(limits), clock_(clock) {}

  bool is_remote() const override { return true; }

  void put(const ObjectName& name, ByteView bytes, Call& call) override {
    check_our_path(name);
    persist(call, [&] { protocol_->put(name, bytes, call); });
  }

  void get(const ObjectName& name, std::uint64_t offset, MutableByteView out, Call& call) override {
    check_our_path(name);
    if (out.empty()) return;  // HTTP has no empty range
    if (offset > std::numeric_limits<std::int64_t>::max() - out.size()) {
      fail(Fault::kCorrupt, "{} is cut short", name);
    }
    const Window window{.offset = offset, .out = out};
    const Request request{
        .headers = {{"range", fmt::format("bytes={}-{}", offset, offset + out.size() - 1)}},
        .window = window};
    persist(call, [&] { check_window(name, window, fetch(name, request, call)); });
  }

  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) override {
    check_our_path(name);
    Response response;
    persist(call, [&] {
      response = fetch(name, {.max_reply_bytes = max_bytes}, call);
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

  void remove(const ObjectName& name, Call& call) override {
    check_our_path(name);
    persist(call, [&] { protocol_->remove(name, call); });
  }

  void create(Call& call) override {
    persist(call, [&] { protocol_->create(call); });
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
  Response fetch(const ObjectName& name, Request request, Call& call) {
    request.wants_object = true;
    Response response = protocol_->get(name, std::move(request), call);
    if (!response.is_labelled_web_page()) return response;
    const std::vector<ObjectInfo> listed = list(std::string(folder_of(name)), call);
    const auto object = std::ranges::find(listed, name, &ObjectInfo::name);
    if (object == listed.end() || !may_have_size(response, object->size_bytes)) {
      throw PassingError(kWebPageProblem);
    }
    return response;
  }

  void persist(Call& call, const std::function<void()>& attempt) {
    retry(call, limits_.timeout, clock_, attempt);
  }

  const std::unique_ptr<Protocol> protocol_;
  const ListingLimits limits_;
  Clock& clock_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(std::unique_ptr<Protocol> protocol,
                                      const ListingLimits& limits, Clock& clock) {
  return std::make_shared<RetryingBackend>(std::move(protocol), limits, clock);
}

}  // namespace strewfs::http
