#include "backends/azure.h"

#include <utility>

#include "backends/http/documents.h"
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

class Azure final : public http::Protocol {
 public:
  Azure(const AzureOptions& options, const http::ClientOptions& client, Clock& clock)
      : options_(options),
        key_(decode_key(options.key)),
        container_(locate_container(options)),
        prefix_(options.prefix.empty() ? "" : options.prefix + "/"),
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
  }

  Response get(const ObjectName& name, Request request, Call& call) override {
    request.path = path_of(name);
    Response response = send(std::move(request), call);
    if (response.ok() || response.status == 416) return response;
    if (says_no_such_blob(response)) fail(Fault::kNotFound, "{} is missing", name);
    report(response);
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
    if (response.status != 202 && !says_no_such_blob(response)) report(response);
  }

  void create(Call& call) override { list(std::string(kMarkerFolder), "", call); }

 private:
  std::string path_of(const ObjectName& name) const {
    return container_.path + "/" + prefix_ + name;
  }

  Response send(Request request, Call& call) {
    request.origin = container_.origin;
    request.headers["x-ms-version"] = kApiVersion;
    if (key_.empty()) {
      request.signed_query = options_.sas.reveal();
      return client_.send(request, call);
    }
    const std::int64_t now = signing_clock_.seconds();
    request.headers["x-ms-date"] = http::format_date(now);
    request.headers["authorization"] = http::sign_shared_key(request, options_.account, key_);
    Response response = client_.send(request, call);
    signing_clock_.correct(response, now);
    return response;
  }

  [[noreturn]] void report(const Response& response) const {
    const std::string_view code = error_code(response);
    if (code == "ContainerNotFound" || code == "InvalidResourceName") {
      fail(Fault::kDenied, "there is no container \"{}\" ({}); check its name, or create it",
           printable(options_.container), code);
    }
    if (response.status == 403 && !code.empty()) {
      fail(Fault::kDenied, "{} ({})",
           key_.empty() ? "the SAS was refused; check that sas is whole, has not expired, and "
                          "allows read, write, delete and list"
                        : "the key was refused; check key and the account's name",
           code);
    }
    // Without a code these are a gateway's words, not the store's.
    if (response.ok() || (response.status == 404 && code.empty())) {
      throw PassingError(fmt::format(
          "the server answered {}, but not as Azure does; check endpoint", response.status));
    }
    if (response.status == 409 && !code.empty()) {
      fail(Fault::kDenied, "the blob is archived, leased or locked ({})", code);
    }
    http::fail_by_status(response, code);
  }

  const AzureOptions options_;
  const Secret key_;
  const http::Url container_;
  const std::string prefix_;
  http::Client client_;
  http::SigningClock signing_clock_;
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
