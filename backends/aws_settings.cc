#include "backends/aws_settings.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <optional>

#include "backends/http/refusal.h"
#include "backends/ini_file.h"
#include "backends/s3.h"
#include "base/error.h"
#include "base/file.h"
#include "base/home_directory.h"
#include "base/text.h"

namespace strewfs {
namespace {

std::string first_given(std::initializer_list<std::string> values) {
  for (const std::string& value : values) {
    if (!value.empty()) return value;
  }
  return "";
}

// An INI parser drops indentation, and would take another service's endpoint for S3's.
Secret qualify_nested_keys(std::string_view text) {
  std::string qualified;
  qualified.reserve(2 * text.size());  // growing would leave copies of the keys behind
  std::string_view parent;
  std::size_t parent_depth = 0;
  for (const std::string_view line : split(text, '\n')) {
    const std::string_view content = trim(line);
    if (content.empty() || content.starts_with('#') || content.starts_with(';')) continue;
    const std::size_t depth = line.find_first_not_of(" \t");
    if (!parent.empty() && depth > parent_depth) {
      qualified.append(parent).append(".");
    } else {
      const bool opens = content.find('=') == content.size() - 1;
      parent = opens ? trim(content.substr(0, content.size() - 1)) : "";
      parent_depth = depth;
    }
    qualified.append(content).append("\n");
  }
  return Secret(std::move(qualified));
}

// `[profile  "my work"]` is the section "profile my work".
std::string tidy_section_name(std::string name) {
  std::erase_if(name, [](char letter) { return letter == '"' || letter == '\''; });
  const std::vector<std::string_view> words = split(name, ' ');
  return join({words.begin(), words.end()}, " ");
}

// A key that is nested under `s3 =` becomes "s3.KEY".
IniFile read_ini(const std::string& path) {
  if (access(path.c_str(), F_OK) != 0) return {};
  IniFile file;
  for (const auto& [name, section] :
       parse_ini(qualify_nested_keys(Secret(read_file(path, kMiB)).reveal()))) {
    IniSection& merged = file[tidy_section_name(name)];
    for (const auto& [key, value] : section) merged[key] = value;
  }
  return file;
}

std::string aws_variable(const AwsVariables& given, const std::string& name) {
  if (const auto found = given.find(name); found != given.end()) {
    return std::string(found->second.reveal());
  }
  const char* const value = secure_getenv(name.c_str());
  return value == nullptr ? "" : value;
}

// Keys in the config may be AWS's or the variable's endpoint's, and must not go to the wrong one.
void refuse_endpoint_variables(const AwsVariables& given) {
  if (to_lower(aws_variable(given, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")) == "true") return;
  for (const char* name : {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}) {
    if (aws_variable(given, name).empty()) continue;
    fail(Fault::kUsage,
         "{0} may not be meant for its own keys; give `endpoint`, or unset {0} if it is at AWS",
         name);
  }
}

// The variables, and what the two files say of one profile at one moment.
class AwsProfile {
 public:
  // A pipe gives its text only once, so it is left for the one that `may_read_pipes`.
  AwsProfile(const AwsVariables& given, const std::string& named, bool may_read_pipes)
      : given_(given),
        is_named_(!named.empty()),
        name_(first_given(
            {named, variable("AWS_PROFILE"), variable("AWS_DEFAULT_PROFILE"), "default"})),
        credentials_path_(path_in("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")),
        config_path_(path_in("AWS_CONFIG_FILE", "~/.aws/config")) {
    const auto read = [&](const std::string& path) {
      std::error_code ignored;
      return may_read_pipes || std::filesystem::is_regular_file(path, ignored) ? read_ini(path)
                                                                               : IniFile();
    };
    IniFile config = read(config_path_);
    IniFile credentials = read(credentials_path_);
    exists_ =
        name_ == "default" || config.contains("profile " + name_) || credentials.contains(name_);
    in_config_ = config["profile " + name_];
    if (name_ == "default") in_config_.merge(config[name_]);
    in_credentials_ = credentials[name_];
    services_ = config["services " + in_files("services")];
  }

  // Empty if there is none.
  std::string endpoint() const {
    if (is_on("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "ignore_configured_endpoint_urls")) return "";
    if (!in_files("services").empty() && services_.empty()) {
      refuse_profile("names a `services` section that is not there; add it");
    }
    // The last is the endpoint plugin's, which several providers' guides still use.
    return first_given({variable("AWS_ENDPOINT_URL_S3"), variable("AWS_ENDPOINT_URL"),
                        value_in(services_, "s3.endpoint_url"), in_files("endpoint_url"),
                        in_files("s3.endpoint_url")});
  }

  // AWS's endpoint where that is not the usual one; else empty.
  std::string special_endpoint(const std::string& region) const {
    if (to_lower(in_files("s3.use_accelerate_endpoint")) == "true") {
      refuse_profile(
          "asks for use_accelerate_endpoint; give `endpoint: https://s3-accelerate.amazonaws.com` "
          "and `addressing: virtual-host` in its place");
    }
    const bool is_fips = is_on("AWS_USE_FIPS_ENDPOINT", "use_fips_endpoint");
    const bool is_dual = is_on("AWS_USE_DUALSTACK_ENDPOINT", "use_dualstack_endpoint") ||
                         to_lower(in_files("s3.use_dualstack_endpoint")) == "true";
    if (!is_fips && !is_dual) return "";
    return aws_endpoint(region,
                        fmt::format("s3{}{}", is_fips ? "-fips" : "", is_dual ? ".dualstack" : ""));
  }

  std::string region() const {
    std::string region =
        first_given({variable("AWS_REGION"), variable("AWS_DEFAULT_REGION"), in_files("region")});
    if (http::plain_word(region) != region) {
      refuse_profile("or AWS_REGION gives a region that is not one word; correct it");
    }
    return region;
  }

  S3Addressing addressing() const {
    const std::string style = in_files("s3.addressing_style");
    if (style == "path") return S3Addressing::kPath;
    if (style == "virtual") return S3Addressing::kVirtualHost;
    if (!style.empty() && style != "auto") {
      refuse_profile("has an addressing_style other than path, virtual or auto; correct it");
    }
    return S3Addressing::kAutomatic;
  }

  std::string ca_file() const { return path_in("AWS_CA_BUNDLE", in_files("ca_bundle")); }

  // Variables that name the same files from any directory, since a daemon leaves its own.
  AwsVariables lasting_variables() const {
    AwsVariables variables = given_;
    variables["AWS_SHARED_CREDENTIALS_FILE"] = Secret(std::string(credentials_path_));
    variables["AWS_CONFIG_FILE"] = Secret(std::string(config_path_));
    return variables;
  }

  // The three come from one source, since a token fits only its own keys.
  void put_keys_in(S3Options& options) const {
    IniSection keys = is_named_ ? IniSection() : keys_in_variables();
    if (keys.empty()) {
      refuse_other_sources();
      keys = in_credentials_.contains("aws_access_key_id") ? in_credentials_ : in_config_;
    }
    options.access_key = keys["aws_access_key_id"];
    options.secret_key = keys["aws_secret_access_key"];
    options.session_token = keys["aws_session_token"];
    if (options.session_token.empty()) options.session_token = keys["aws_security_token"];
    if (options.access_key.empty() || options.secret_key.empty()) {
      fail(Fault::kUsage,
           "bucket \"{}\" has no credentials; set access_key and secret_key, or put keys in the "
           "profile \"{}\" of {}",
           printable(options.bucket), printable(name_), printable(credentials_path_));
    }
    if (!exists_) refuse_profile("is not in AWS's files; correct AWS_PROFILE");
  }

 private:
  std::string variable(const std::string& name) const { return aws_variable(given_, name); }

  std::string in_files(std::string_view key) const {
    return first_given({value_in(in_credentials_, key), value_in(in_config_, key)});
  }

  bool is_on(const std::string& name, std::string_view key) const {
    return to_lower(first_given({variable(name), in_files(key)})) == "true";
  }

  std::string path_in(const std::string& name, const std::string& otherwise) const {
    const std::string path = first_given({variable(name), otherwise});
    if (path.starts_with("~/")) return home_directory("").value_or("") + path.substr(1);
    return path.empty() ? "" : std::filesystem::absolute(path).string();
  }

  // Whoever has given keys or a profile means those, and not the ones of this process.
  IniSection keys_in_variables() const {
    const bool is_given = given_.contains("AWS_ACCESS_KEY_ID") || given_.contains("AWS_PROFILE");
    IniSection keys;
    for (const char* name : {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN",
                             "AWS_SECURITY_TOKEN"}) {
      if (!is_given || given_.contains(name)) keys[to_lower(name)] = Secret(variable(name));
    }
    if (keys["aws_access_key_id"].empty()) return {};
    if (keys["aws_secret_access_key"].empty()) {
      fail(Fault::kUsage, "AWS_ACCESS_KEY_ID is set without AWS_SECRET_ACCESS_KEY; set both");
    }
    return keys;
  }

  // AWS's tools would prefer these to the profile's keys, and so act as somebody else.
  void refuse_other_sources() const {
    const auto refuse_source = [&](std::string_view source) {
      refuse_profile(
          fmt::format("gets its keys by {}, which strewfs does not do; write what `aws configure "
                      "export-credentials` gives to another profile, and again before it expires",
                      source));
    };
    for (const char* key : {"role_arn", "sso_account_id", "web_identity_token_file"}) {
      if (!in_files(key).empty()) refuse_source(key);
    }
    if (!is_named_ && !variable("AWS_WEB_IDENTITY_TOKEN_FILE").empty()) {
      refuse_source("AWS_WEB_IDENTITY_TOKEN_FILE");
    }
    if (!in_files("credential_process").empty() && !in_credentials_.contains("aws_access_key_id")) {
      refuse_source("credential_process");
    }
  }

  [[noreturn]] void refuse_profile(std::string_view problem) const {
    fail(Fault::kUsage, "the AWS profile \"{}\" {}", printable(name_), problem);
  }

  const AwsVariables& given_;
  const bool is_named_;  // by the config, as by `aws --profile`
  const std::string name_;
  const std::string credentials_path_;
  const std::string config_path_;
  bool exists_ = false;
  IniSection in_config_;
  IniSection in_credentials_;
  IniSection services_;
};

std::string checked_endpoint(const std::string& endpoint) {
  try {
    const http::Url url = http::parse_url(endpoint);
    return url.origin + http::encode_path(url.path);
  } catch (const Error&) {
    fail(Fault::kUsage,
         "AWS_ENDPOINT_URL, or endpoint_url in AWS's config, is malformed; write https://host or "
         "https://host:port");
  }
}

}  // namespace

void apply_aws_settings(S3Options& options, std::string& ca_file, const AwsVariables& given) {
  const bool has_endpoint = !options.endpoint.empty();
  if (!options.access_key.empty()) {
    if (!has_endpoint) refuse_endpoint_variables(given);
    return;
  }
  const AwsProfile profile(given, options.profile, /*may_read_pipes=*/false);
  const std::string endpoint = has_endpoint ? "" : profile.endpoint();
  if (!endpoint.empty()) options.endpoint = checked_endpoint(endpoint);
  if (options.region.empty()) options.region = profile.region();
  if (options.addressing == S3Addressing::kAutomatic) options.addressing = profile.addressing();
  if (options.endpoint.empty()) {
    options.addressing = addressing_of(options);
    options.endpoint = profile.special_endpoint(options.region);
  }
  if (ca_file.empty()) ca_file = profile.ca_file();
  options.renew = [variables = profile.lasting_variables(), has_endpoint,
                   endpoint](S3Options& renewed) {
    const AwsProfile now(variables, renewed.profile, /*may_read_pipes=*/renewed.access_key.empty());
    if (!has_endpoint && now.endpoint() != endpoint) {
      fail(Fault::kUsage,
           "AWS's files name another endpoint than when the config was read; give `endpoint` "
           "there, or try again");
    }
    now.put_keys_in(renewed);
  };
}

}  // namespace strewfs
