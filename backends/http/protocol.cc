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

constexpr std::size_t kMaxPages = 100'000;
constexpr std::size_t kMaxListedObjects = 2'000'000;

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
  RetryingBackend(std::unique_ptr<Protocol> protocol, Duration timeout, Clock& clock)
      : protocol_(std::move(protocol)), timeout_(timeout), clock_(clock) {}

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
    persist(call, [&] { check_window(name, window, protocol_->get(name, request, call)); });
  }

  std::string get_all(const ObjectName& name, std::size_t max_bytes, Call& call) override {
    check_our_path(name);
    Response response;
    persist(call, [&] {
      response = protocol_->get(name, {.max_reply_bytes = max_bytes}, call);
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
    for (Page page;;) {
      persist(call, [&] { page = protocol_->list(folder, page.next_token, call); });
      std::ranges::move(page.objects, std::back_inserter(objects));
      if (page.next_token.empty()) return objects;
      if (!tokens_seen.insert(sha256(as_bytes(page.next_token))).second ||
          tokens_seen.size() > kMaxPages || objects.size() > kMaxListedObjects) {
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
  void persist(Call& call, const std::function<void()>& attempt) {
    retry(call, timeout_, clock_, attempt);
  }

  const std::unique_ptr<Protocol> protocol_;
  const Duration timeout_;
  Clock& clock_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(std::unique_ptr<Protocol> protocol, Duration timeout,
                                      Clock& clock) {
  return std::make_shared<RetryingBackend>(std::move(protocol), timeout, clock);
}

}  // namespace strewfs::http
