#include "backends/azure.h"

#include <atomic>
#include <utility>

#include "backends/http/documents.h"
#include "backends/http/login.h"
#include "backends/http/refusal.h"
#include "backends/http/signatures.h"
#include "backends/retry.h"
#include "base/text.h"
#include "crypto/base64.h"

namespace strewfs {
namespace {

using http::Request;
using http::Response;

constexpr const char* kApiVersion = "2021-08-06";

std::string_view error_code(const Response& response) {
  return http::plain_word(response.header("x-ms-error-code"));
}

bool says_no_such_blob(const Response& response) {
  return response.status == 404 && error_code(response) == "BlobNotFound";
}

http::Url locate_container(const AzureOptions& options) {
  http::Url url =
      http::parse_url(options.endpoint.empty() ? fmt::format("https://{}.blob.core.windows.net",
                                                             http::encode_path(options.account))
                                               : options.endpoint);
  url.path += "/" + options.container;
  return url;
}

Secret decode_key(const Secret& key) {
  std::optional<std::string> bytes = from_base64(key.reveal());
  if (!bytes) fail(Fault::kUsage, "the Azure key is not base64; copy it again, whole");
  return Secret(std::move(*bytes));
}

bool have_same_key_or_sas(const AzureOptions& left, const AzureOptions& right) {
  return left.key.reveal() == right.key.reveal() && left.sas.reveal() == right.sas.reveal();
}

// The state of one blob that `code` names, with its mend; empty if it names none.
std::string_view blob_state_of(std::string_view code) {
  if (code == "BlobArchived" || code == "BlobBeingRehydrated") {
    return "archived; rehydrate it, and let no lifecycle rule archive this prefix";
  }
  if (code == "SnapshotsPresent") return "held by its snapshots; it can go once you delete those";
  if (code == "LeaseIdMissing") return "leased; it can go once that lease is broken";
  if (code.starts_with("BlobImmutable")) return "locked; it can go once its retention has ended";
  return {};
}

// A SAS lists its permissions, unless a stored policy has them. With `x` it deletes versions, and
// one for the account, which has `srt`, can delete the whole container.
Retention retention_under(const AzureOptions& login) {
  if (!login.key.empty()) return Retention::kErasable;
  Retention retention = Retention::kUnknown;
  for (const std::string_view field : split(login.sas.reveal(), '&')) {
    if (field.starts_with("srt=")) return Retention::kErasable;
    if (!field.starts_with("sp=")) continue;
    retention = field.find_first_of("xy%") == field.npos ? Retention::kKept : Retention::kErasable;
  }
  return retention;
}

class Azure final : public http::Protocol, public http::VersionProtocol {
 public:
  Azure(const AzureOptions& options, const http::ClientOptions& client, Clock& clock)
      : container_name_(options.container),
        container_(locate_container(options)),
        prefix_(options.prefix.empty() ? "" : options.prefix + "/"),
        login_(options, have_same_key_or_sas),
        client_(client, clock),
        signing_clock_(clock) {}

  void put(const ObjectName& name, ByteView bytes, Call& call) override {
    const Response response = send(
        {.method = "PUT",
         .path = path_of(name),
         .headers = {{"content-type", "application/octet-stream"}, {"x-ms-blob-type", "BlockBlob"}},
         .body = bytes},
        call);
    if (response.status != 201) report(response);
    last_put_ = response.header("x-ms-version-id").empty() ? LastPut::kPlain : LastPut::kVersioned;
  }

  Response get(const ObjectName& name, Request request, Call& call) override {
    request.path = path_of(name);
    Response response = send(std::move(request), call);
    if (response.ok() || response.status == 416) return response;
    if (says_no_such_blob(response)) fail(Fault::kNotFound, "{} is missing", name);
    report(name, response);
  }

  http::Page list(const std::string& folder, const std::string& token, Call& call) override {
    Request request{.path = container_.path,
                    .query = {{"restype", "container"},
                              {"comp", "list"},
                              {"delimiter", "/"},
                              {"prefix", prefix_ + folder + "/"}}};
    if (!token.empty()) request.query["marker"] = token;
    const auto feed = [&](const http::ListingSink& sink) {
      request.take_body = client_.within_allowance(folder, sink);
      const Response response = send(std::move(request), call);
      if (!response.ok()) report(response);
    };
    return http::parse_azure_page(feed, prefix_, folder);
  }

  void remove(const ObjectName& name, Call& call) override {
    const Response response = send({.method = "DELETE", .path = path_of(name)}, call);
    if (response.status != 202 && !says_no_such_blob(response)) report(name, response);
  }

  void create(Call& call) override { list(std::string(kMarkerFolder), "", call); }

  bool renew_credentials() override { return login_.renew(); }
  VersionProtocol* versions() override { return this; }
  bool lists_newest_first() const override { return false; }
  const char* version_parameter() const override { return "versionid"; }

  http::VersionPage list_versions(const std::string& prefix, const http::Query& position,
                                  Call& call) override {
    Request request{
        .path = container_.path, .query = position, .max_reply_bytes = http::kMaxVersionPageBytes};
    request.query.insert({{"restype", "container"},
                          {"comp", "list"},
                          {"include", "versions"},
                          {"maxresults", "1000"},
                          {"prefix", prefix_ + prefix}});
    const Response response = send(std::move(request), call);
    if (!response.ok()) report(response);
    http::VersionPage page = http::parse_azure_versions(response.body, prefix_);
    page.server_time = http::parse_date(response.header("date"));
    return page;
  }

  // Versioning is a setting of the account, which only the answer to an upload gives away.
  Retention retention(Call& /*call*/) override {
    const LastPut put = last_put_;
    if (put == LastPut::kNone) return Retention::kUnknown;
    return put == LastPut::kPlain ? Retention::kNone : retention_under(*login_.current());
  }

 private:
  enum class LastPut : std::uint8_t { kNone, kPlain, kVersioned };

  std::string path_of(const ObjectName& name) const {
    return container_.path + "/" + prefix_ + name;
  }

  Response send(Request request, Call& call) {
    request.origin = container_.origin;
    request.headers["x-ms-version"] = kApiVersion;
    const auto login = login_.current();
    const std::int64_t now = signing_clock_.seconds();
    if (login->key.empty()) {
      request.signed_query = login->sas.reveal();
    } else {
      request.headers["x-ms-date"] = http::format_date(now);
      request.headers["authorization"] =
          http::sign_shared_key(request, login->account, decode_key(login->key));
    }
    Response response = client_.send(request, call);
    if (!login->key.empty()) signing_clock_.correct(response, now);
    if (response.status == 401 || response.status == 403) login_.retry_if_outdated(login);
    return response;
  }

  [[noreturn]] void report(const ObjectName& name, const Response& response) const {
    const std::string_view code = error_code(response);
    if (!blob_state_of(code).empty()) http::fail_for_object(name, blob_state_of(code), code);
    report(response);
  }

  [[noreturn]] void report(const Response& response) const {
    const std::string_view code = error_code(response);
    if (code == "ContainerNotFound" || code == "InvalidResourceName") {
      fail(Fault::kDenied, "there is no container \"{}\" ({}); check its name, or create it",
           printable(container_name_), code);
    }
    if (response.status == 403 && !code.empty()) {
      const std::string message =
          fmt::format("{} ({})",
                      login_.current()->key.empty()
                          ? "the SAS was refused; check that sas is whole, has not expired, and "
                            "allows read, write, delete and list"
                          : "the key was refused; check key and the account's name",
                      code);
      if (code == "AuthenticationFailed") throw LoginRefused(message);
      throw Error(Fault::kDenied, message);
    }
    // Without a code these are a gateway's words, not the store's.
    if (response.ok() || (response.status == 404 && code.empty())) {
      throw PassingError(fmt::format(
          "the server answered {}, but not as Azure does; check endpoint", response.status));
    }
    if (response.status == 409 && !code.empty()) {
      fail(Fault::kDenied, "the blob is archived, leased or locked ({})", code);
    }
    http::fail_by_status(response, code, http::header_named_in(response.body));
  }

  const std::string container_name_;
  const http::Url container_;
  const std::string prefix_;
  http::Login<AzureOptions> login_;
  http::Client client_;
  http::SigningClock signing_clock_;
  std::atomic<LastPut> last_put_ = LastPut::kNone;
};

}  // namespace

std::unique_ptr<http::Protocol> make_protocol(const AzureOptions& options,
                                              const http::ClientOptions& client, Clock& clock) {
  if (options.key.empty() && options.sas.empty()) {
    fail(Fault::kUsage, "Azure needs credentials; set key or sas");
  }
  return std::make_unique<Azure>(options, client, clock);
}

}  // namespace strewfs
