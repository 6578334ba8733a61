#include "config/backend_reader.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "backends/aws_settings.h"
#include "backends/http/syntax.h"
#include "backends/rclone/remotes.h"
#include "base/error.h"
#include "base/text.h"
#include "config/paths.h"
#include "config/secrets.h"
#include "config/units.h"
#include "config/url.h"
#include "crypto/base64.h"

namespace strewfs {
namespace {

constexpr std::string_view kRclonePrefix = "rclone:";

void check_options(const Setting& entry, const Keys& keys) {
  if (entry.is_map()) entry.check_keys(keys);
}

std::string read_text(const Setting& entry, std::string_view key) {
  const std::optional<Setting> setting = entry.find(key);
  return setting ? setting->text() : "";
}

std::string readable_path(const Setting& setting, std::string_view mend) {
  std::string path = setting.path();
  if (access(path.c_str(), R_OK) != 0) {
    setting.refuse("names {}: {}; {}", path, errno_text(errno), mend);
  }
  return path;
}

// A name that goes into a host name or a signature as it is.
std::string checked_name(const Setting& setting, std::string_view what, std::string_view name) {
  if (name.empty() || !is_made_of(name, "-._")) {
    setting.refuse("needs a {} name made of letters, digits, dots and dashes; correct it", what);
  }
  return std::string(name);
}

std::string read_endpoint(const Setting& entry, bool may_have_path) {
  const std::optional<Setting> setting = entry.find("endpoint");
  if (!setting) return "";
  std::string url = read_web_url(*setting);
  if (!may_have_path && !http::parse_url(url).path.empty()) {
    setting->refuse("has a path; write https://host, and put bucket and prefix in \"url\"");
  }
  return url;
}

bool is_exposed(const Setting& entry, std::string_view url) {
  const std::optional<Setting> permission = entry.find("allow_http");
  return !(permission && permission->boolean()) && travels_in_the_clear(url);
}

// For a credential that a request carries as it is. A key that only signs requests is never sent.
void check_transport(const Setting& entry, std::string_view url, std::string_view credential,
                     const Secret& value) {
  if (!is_exposed(entry, url) || value.empty()) return;
  entry.refuse(
      "would send its {} unencrypted, over http://; use https://, or add `allow_http: true` if "
      "you trust the whole network between",
      credential);
}

// The endpoint is settled now, since it says who holds the data. Keys in AWS's files can change.
void complete_from_aws(const Setting& entry, S3Options& s3, std::string& ca_file) {
  try {
    apply_aws_settings(s3, ca_file, entry.variables());
  } catch (const Error& error) {
    entry.refuse("goes by AWS's settings, but {}", error.what());
  }
  if (!s3.access_key.empty() || !is_exposed(entry, s3.endpoint)) return;
  s3.renew = [find_keys = s3.renew](S3Options& renewed) {
    find_keys(renewed);
    if (renewed.session_token.empty()) return;
    fail(Fault::kUsage,
         "bucket \"{}\" would be sent its session token unencrypted, over http://; use https://, "
         "or add `allow_http: true` if you trust the whole network between",
         renewed.bucket);
  };
}

S3Options read_s3(const Setting& entry, const Setting& location, std::string& ca_file) {
  check_options(entry, kS3Keys);
  const BucketPath url = read_bucket_path(location);
  S3Options s3{
      .bucket = checked_name(location, "bucket", url.name),
      .prefix = url.path,
      .endpoint = read_endpoint(entry, false),
      .access_key = Secret(read_secret(entry, "access_key")),
      .secret_key = Secret(read_secret(entry, "secret_key")),
      .session_token = Secret(read_secret(entry, "session_token")),
      .profile = read_text(entry, "profile"),
      .renew = renewal_of<S3Options>(entry, {{"access_key", &S3Options::access_key},
                                             {"secret_key", &S3Options::secret_key},
                                             {"session_token", &S3Options::session_token}}),
  };
  if (const auto region = entry.find("region")) {
    s3.region = checked_name(*region, "region", region->text());
  }
  if (const auto addressing = entry.find("addressing")) {
    s3.addressing =
        addressing->choice<S3Addressing>({{"auto", S3Addressing::kAutomatic},
                                          {"path", S3Addressing::kPath},
                                          {"virtual-host", S3Addressing::kVirtualHost}});
  }
  const bool has_keys =
      !s3.access_key.empty() || !s3.secret_key.empty() || !s3.session_token.empty();
  if (has_keys && !s3.profile.empty()) entry.refuse("has both a profile and keys; remove one");
  if (has_keys && (s3.access_key.empty() || s3.secret_key.empty())) {
    entry.refuse("has only part of its credentials; add \"{}\"",
                 s3.access_key.empty() ? "access_key" : "secret_key");
  }
  complete_from_aws(entry, s3, ca_file);
  check_transport(entry, s3.endpoint, "session_token", s3.session_token);
  return s3;
}

WebDavOptions read_webdav(const Setting& entry, const Setting& location) {
  check_options(entry, kWebDavKeys);
  WebDavOptions dav{
      .url = read_web_url(location),
      .user = read_text(entry, "user"),
      .password = Secret(read_secret(entry, "password")),
      .bearer_token = Secret(read_secret(entry, "bearer_token")),
      .renew = renewal_of<WebDavOptions>(entry, {{"password", &WebDavOptions::password},
                                                 {"bearer_token", &WebDavOptions::bearer_token}}),
  };
  if (!dav.bearer_token.empty() && !(dav.user.empty() && dav.password.empty())) {
    entry.refuse("has both a bearer_token and a user or password; remove one");
  }
  if (dav.user.empty() && !dav.password.empty()) entry.refuse("has a password; add its \"user\"");
  if (dav.user.find(':') != std::string::npos) {
    entry.find("user")->refuse("holds a colon; put what follows it in \"password\"");
  }
  check_transport(entry, dav.url, "password", dav.password);
  check_transport(entry, dav.url, "bearer_token", dav.bearer_token);
  return dav;
}

// Takes the '?' off the SAS. Returns what is wrong with the credentials; empty if nothing is.
std::string_view tidy_credentials(AzureOptions& azure) {
  if (azure.sas.reveal().starts_with('?')) {
    azure.sas = Secret(std::string(azure.sas.reveal().substr(1)));
  }
  if (azure.key.empty() == azure.sas.empty()) {
    return R"(needs either a "key" or a "sas"; give exactly one)";
  }
  if (!is_made_of(azure.key.reveal(), "+/=") || !from_base64(azure.key.reveal())) {
    return "has a key that is not base64; copy the account's access key again";
  }
  if (!is_made_of(azure.sas.reveal(), "-._~%&=+/:,;") || azure.sas.reveal().starts_with("http")) {
    return "has a sas that is not a query string; give only what follows the ? of its URL";
  }
  return {};
}

AzureOptions read_azure(const Setting& entry, const Setting& location) {
  check_options(entry, kAzureKeys);
  const BucketPath url = read_bucket_path(location);
  const std::size_t slash = url.path.find('/');
  AzureOptions azure{
      .account = checked_name(location, "storage account", url.name),
      .container = checked_name(location, "container", url.path.substr(0, slash)),
      .prefix = slash == std::string::npos ? "" : url.path.substr(slash + 1),
      .endpoint = read_endpoint(entry, true),
      .key = Secret(read_secret(entry, "key")),
      .sas = Secret(read_secret(entry, "sas")),
  };
  if (const std::string_view flaw = tidy_credentials(azure); !flaw.empty())
    entry.refuse("{}", flaw);
  if (const auto read_files = renewal_of<AzureOptions>(
          entry, {{"key", &AzureOptions::key}, {"sas", &AzureOptions::sas}})) {
    azure.renew = [read_files](AzureOptions& renewed) {
      read_files(renewed);
      const std::string_view flaw = tidy_credentials(renewed);
      if (!flaw.empty()) fail(Fault::kUsage, "the backend's file {}", flaw);
    };
  }
  check_transport(entry, azure.endpoint, "sas", azure.sas);
  return azure;
}

// Nothing here quotes the text, since rclone's connection strings hold passwords.
RcloneOptions read_rclone(const Setting& entry, const Setting& location) {
  check_options(entry, kRcloneKeys);
  const std::string text(trim(location.text().substr(kRclonePrefix.size())));
  const std::size_t end = text.find_first_of(":,/\\");
  if (end == 0 || end == std::string::npos || text[end] != ':') {
    location.refuse(
        "is no rclone remote; write rclone:REMOTE:PATH, with a name from `rclone listremotes` and "
        "no options");
  }
  RcloneOptions remote{.remote = text.substr(0, end), .path = text.substr(end + 1)};
  while (remote.path.size() > 1 && remote.path.ends_with('/')) remote.path.pop_back();
  for (const std::string_view part : split(remote.path, '/')) {
    if (part == "." || part == "..") location.refuse("holds . or ..; write the path without them");
  }
  if (const auto file = entry.find("rclone_config")) {
    remote.config_file = readable_path(*file, "name the file that `rclone config file` shows");
    if (std::error_code ignored; std::filesystem::is_directory(remote.config_file, ignored)) {
      file->refuse("names a folder; name the rclone.conf in it");
    }
  }
  return rclone::look_up(std::move(remote));
}

DirectoryOptions read_directory(const Setting& entry, const Setting& location) {
  const std::string text = location.text();
  if (text.find(':') < text.find('/')) {
    location.refuse(
        "is no kind of place that strewfs knows; write rclone:REMOTE:PATH, s3://bucket/prefix, "
        "https://host/path, "
        "azure://account/container/prefix, or a directory's path (after ./ if it holds a colon)");
  }
  check_options(entry, kDirectoryKeys);
  return {location.path()};
}

}  // namespace

BackendOptions read_backend(const Setting& entry) {
  const Setting location = entry.find("url").value_or(entry);
  if (location.is_map()) entry.refuse("does not say where it is; add `url: PATH-OR-URL`");

  BackendOptions backend;
  const std::string scheme = scheme_of(location.text());
  if (to_lower(location.text()).starts_with(kRclonePrefix)) {
    backend.place = read_rclone(entry, location);
  } else if (scheme == "s3") {
    backend.place = read_s3(entry, location, backend.ca_file);
  } else if (scheme == "http" || scheme == "https") {
    backend.place = read_webdav(entry, location);
  } else if (scheme == "azure") {
    backend.place = read_azure(entry, location);
  } else {
    backend.place = read_directory(entry, location);
  }
  if (const auto file = entry.find("ca_file")) {
    backend.ca_file = readable_path(*file, "name a PEM file of certificates");
  }
  if (const auto most = entry.find("connections")) backend.connections = most->integer(1, 1000);
  if (const auto limit = entry.find("upload_limit")) {
    backend.upload_bytes_per_second = limit->bytes_per_second();
  }
  return backend;
}

Prices read_prices(const Setting& entry) {
  const std::optional<Setting> prices = entry.find("prices");
  if (!prices) return {};
  prices->check_keys(kPriceKeys);
  const auto price = [&](std::string_view key) {
    const std::optional<Setting> setting = prices->find(key);
    if (!setting) return 0.0;
    const std::optional<double> number = parse_number(setting->text());
    if (!number)
      setting->refuse("is {}; write a bare number, such as 6.5", in_quotes(setting->text()));
    return *number;
  };
  return {price("storage"),
          price("egress"),
          price("puts"),
          price("gets"),
          price("server"),
          prices->find("minimum_days") ? std::optional(price("minimum_days")) : std::nullopt};
}

std::string place_of(const BackendOptions& options) {
  if (const auto* s3 = std::get_if<S3Options>(&options.place)) {
    return fmt::format("s3:{}/{}/{}", comparable_url(s3->endpoint), s3->bucket, s3->prefix);
  }
  if (const auto* azure = std::get_if<AzureOptions>(&options.place)) {
    return fmt::format("azure:{}/{}/{}/{}", comparable_url(azure->endpoint), azure->account,
                       azure->container, azure->prefix);
  }
  if (const auto* dav = std::get_if<WebDavOptions>(&options.place)) {
    return "webdav:" + comparable_url(dav->url);
  }
  if (const auto* remote = std::get_if<RcloneOptions>(&options.place)) {
    return fmt::format("rclone:{}:{}:{}{}", remote->config_file, remote->remote,
                       remote->path.starts_with('/') ? "top" : "home",
                       absolute_path(remote->path, "/"));
  }
  return std::get<DirectoryOptions>(options.place).path;
}

}  // namespace strewfs
