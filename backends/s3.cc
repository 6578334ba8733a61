#include "backends/s3.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/aws_credentials.h"
#include "backends/http/documents.h"
#include "backends/http/refusal.h"
#include "backends/http/signatures.h"
#include "backends/retry.h"
#include "base/text.h"
#include "crypto/hash.h"

namespace strewfs {
namespace {

using http::Request;
using http::Response;

// These pass although their status says otherwise; some providers throttle with 403.
constexpr std::array kPassingCodes = {"ConnectionLimitExceeded",
                                      "IncompleteBody",
                                      "InternalError",
                                      "OperationAborted",
                                      "RequestLimitExceeded",
                                      "RequestRateLimitExceeded",
                                      "RequestTimeout",
                                      "SlowDown",
                                      "TemporarilyUnavailable",
                                      "Throttling",
                                      "XAmzContentSHA256Mismatch"};

struct Diagnosis {
  std::string_view code;
  std::string_view meaning;
};

constexpr std::array<Diagnosis, 7> kDenials = {{
    {"InvalidAccessKeyId", "the access key is not known; check access_key and endpoint"},
    {"SignatureDoesNotMatch", "the secret key is wrong; check secret_key"},
    {"ExpiredToken", "the session token has expired; get a new one and mount again"},
    {"InvalidToken", "the session token is wrong; check session_token"},
    {"InvalidTokenId", "the session token is wrong; check session_token"},
    {"RequestTimeTooSkewed", "this machine's clock is too far from the server's; set it"},
    {"AccessDenied",
     "access is denied; check access_key and secret_key, and that the key may list the bucket and "
     "get, put and delete objects"},
}};

class S3 final : public http::Protocol {
 public:
  S3(const S3Options& options, const http::ClientOptions& client, Clock& clock)
      : options_(options),
        bucket_(locate_bucket(options)),
        prefix_(options.prefix.empty() ? "" : options.prefix + "/"),
        client_(client, clock),
        signing_clock_(clock) {}

  void put(const ObjectName& name, ByteView bytes, Call& call) override {
    const Response response = send({.method = "PUT",
                                    .path = path_of(name),
                                    .headers = {{"content-type", "application/octet-stream"}},
                                    .body = bytes},
                                   call);
    // Only the store itself knows an ETag; a bare 200 may be from anything on the way.
    if (!response.ok() || response.header("etag").empty()) report(response);
  }

  Response get(const ObjectName& name, Request request, Call& call) override {
    request.path = path_of(name);
    Response response = send(std::move(request), call);
    if (response.ok() || response.status == 416) return response;
    if (says_no_such_key(response)) fail(Fault::kNotFound, "{} is missing", name);
    report(response);
  }

  http::Page list(const std::string& folder, const std::string& token, Call& call) override {
    Request request{
        .path = bucket_.path.empty() ? "/" : bucket_.path,
        .query = {{"list-type", "2"}, {"delimiter", "/"}, {"prefix", prefix_ + folder + "/"}}};
    if (!token.empty()) request.query["continuation-token"] = token;
    const auto feed = [&](const http::ListingSink& sink) {
      request.take_body = client_.within_allowance(folder, sink);
      const Response response = send(std::move(request), call);
      if (!response.ok()) report(response);
    };
    return http::parse_s3_page(feed, prefix_, folder);
  }

  void remove(const ObjectName& name, Call& call) override {
    const Response response = send({.method = "DELETE", .path = path_of(name)}, call);
    if (!response.ok() && !says_no_such_key(response)) report(response);
  }

  void create(Call& call) override { list(std::string(kMarkerFolder), "", call); }

 private:
  static bool says_no_such_key(const Response& response) {
    return response.status == 404 && http::parse_s3_error(response.body).code == "NoSuchKey";
  }

  std::string path_of(const ObjectName& name) const { return bucket_.path + "/" + prefix_ + name; }

  Response send(Request request, Call& call) {
    const std::string payload_hash = to_hex(sha256(request.body.value_or(ByteView())));
    const std::int64_t now = signing_clock_.seconds();
    request.origin = bucket_.origin;
    request.headers["host"] = bucket_.host;
    request.headers["x-amz-date"] = http::format_compact_date(now);
    request.headers["x-amz-content-sha256"] = payload_hash;
    if (!options_.session_token.empty()) {
      request.headers["x-amz-security-token"] = options_.session_token.reveal();
    }
    request.headers["authorization"] =
        http::sign_v4(request, payload_hash, {.region = options_.region, .service = "s3"},
                      options_.access_key, options_.secret_key);
    Response response = client_.send(request, call);
    signing_clock_.correct(response, now);
    return response;
  }

  [[noreturn]] void report(const Response& response) const {
    const http::S3Error error = http::parse_s3_error(response.body);
    const std::string& code = error.code;
    if (std::ranges::find(kPassingCodes, code) != kPassingCodes.end()) {
      http::fail_for_now(response, code);
    }
    if (error.is_out_of_space) fail(Fault::kFull, "the bucket has reached its quota ({})", code);
    if (code == "NoSuchBucket" || code == "InvalidBucketName") {
      fail(Fault::kDenied, "there is no bucket \"{}\" ({}); check its name, or create it",
           printable(options_.bucket), code);
    }
    check_region(response, error);
    for (const Diagnosis& denial : kDenials) {
      if (code == denial.code) fail(Fault::kDenied, "{} ({})", denial.meaning, code);
    }
    // Without a code these are a gateway's words, not the store's.
    if (response.ok() || (response.status == 404 && code.empty())) {
      throw PassingError(fmt::format("the server answered {}, but not as S3 does; check endpoint",
                                     response.status));
    }
    http::fail_by_status(response, code);
  }

  void check_region(const Response& response, const http::S3Error& error) const {
    if (response.status != 301 && response.status != 307 && response.status != 400) return;
    std::string_view region = http::plain_word(response.header("x-amz-bucket-region"));
    if (region.empty()) region = error.region;
    if (!region.empty() && region != options_.region) {
      fail(Fault::kDenied, "the bucket is in region {0}, not {1}; set \"region: {0}\"", region,
           printable(options_.region));
    }
    if (error.code == "AuthorizationHeaderMalformed" || error.code == "PermanentRedirect" ||
        error.code == "IllegalLocationConstraintException" ||
        error.code.starts_with("InvalidRegion")) {
      fail(Fault::kDenied, "region {} is refused ({}); check region, endpoint and access_key",
           printable(options_.region), error.code);
    }
  }

  const S3Options options_;
  const http::Url bucket_;
  const std::string prefix_;
  http::Client client_;
  http::SigningClock signing_clock_;
};

}  // namespace

http::Url locate_bucket(const S3Options& options) {
  const bool is_aws = options.endpoint.empty();
  http::Url url = http::parse_url(
      is_aws ? fmt::format("https://s3.{}.amazonaws.com{}", http::encode_path(options.region),
                           options.region.starts_with("cn-") ? ".cn" : "")
             : options.endpoint);
  // A certificate for *.s3.amazonaws.com does not cover a name with dots.
  const bool fits_host =
      !http::plain_word(options.bucket).empty() && options.bucket == to_lower(options.bucket);
  if (options.addressing == S3Addressing::kVirtualHost ||
      (options.addressing == S3Addressing::kAutomatic && is_aws && fits_host)) {
    const std::string label = http::encode_path(options.bucket) + ".";
    url.origin.insert(url.origin.size() - url.host.size(), label);
    url.host.insert(0, label);
  } else {
    url.path += "/" + options.bucket;
  }
  return url;
}

std::unique_ptr<http::Protocol> make_protocol(const S3Options& options,
                                              const http::ClientOptions& client, Clock& clock) {
  S3Options complete = options.access_key.empty() ? find_aws_credentials(options) : options;
  if (complete.region.empty()) complete.region = "us-east-1";
  return std::make_unique<S3>(complete, client, clock);
}

}  // namespace strewfs
