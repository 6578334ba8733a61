#include "backends/aws_credentials.h"

#define SI_IMPLEMENTATION
#define SI_NO_CONVERSION
#include <SimpleIni.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "base/home_directory.h"
#include "base/text.h"

namespace strewfs {
namespace {

using Settings = std::map<std::string, Secret>;

std::string variable_or(const char* name, const std::string& otherwise) {
  const char* const value = secure_getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

// SimpleIni reads lines of any length. inih would cut a session token, and a long profile name.
void read_section(const std::string& path, const std::string& name, Settings& settings) {
  if (access(path.c_str(), F_OK) != 0) return;
  const Secret text(read_file(path, kMiB));
  CSimpleIniCaseA file(/*a_bIsUtf8=*/true);
  if (file.LoadData(text.reveal().data(), text.reveal().size()) < 0) {
    fail(Fault::kUsage, "{} is not an INI file; mend it with `aws configure`", printable(path));
  }
  if (const auto* section = file.GetSection(name.c_str())) {
    for (const auto& [key, value] : *section) settings[to_lower(key.pItem)] = Secret(value);
  }
  // The parser has a copy of every profile's keys, which it frees without wiping.
  CSimpleIniCaseA::TNamesDepend sections;
  file.GetAllSections(sections);
  for (const auto& section : sections) {
    for (const auto& [key, value] : *file.GetSection(section.pItem)) {
      if (*value != '\0') explicit_bzero(const_cast<char*>(value), std::strlen(value));
    }
  }
}

Settings read_profile(const std::string& name, const std::string& credentials_path,
                      const std::string& config_path) {
  Settings settings;
  read_section(config_path, name == "default" ? name : "profile " + name, settings);
  read_section(credentials_path, name, settings);
  return settings;
}

Settings read_variables() {
  return {{"aws_access_key_id", Secret(variable_or("AWS_ACCESS_KEY_ID", ""))},
          {"aws_secret_access_key", Secret(variable_or("AWS_SECRET_ACCESS_KEY", ""))},
          {"aws_session_token", Secret(variable_or("AWS_SESSION_TOKEN", ""))},
          {"region", Secret(variable_or("AWS_REGION", ""))}};
}

}  // namespace

S3Options find_aws_credentials(S3Options options) {
  const std::string folder = home_directory("").value_or("") + "/.aws";
  const std::string path = variable_or("AWS_SHARED_CREDENTIALS_FILE", folder + "/credentials");
  Settings settings = read_variables();
  if (!options.profile.empty() || settings["aws_access_key_id"].empty() ||
      settings["aws_secret_access_key"].empty()) {
    if (options.profile.empty()) options.profile = variable_or("AWS_PROFILE", "default");
    settings =
        read_profile(options.profile, path, variable_or("AWS_CONFIG_FILE", folder + "/config"));
  }
  options.access_key = settings["aws_access_key_id"];
  options.secret_key = settings["aws_secret_access_key"];
  options.session_token = settings["aws_session_token"];
  if (options.region.empty()) options.region = settings["region"].reveal();
  if (options.access_key.empty() || options.secret_key.empty()) {
    fail(Fault::kUsage,
         "bucket \"{}\" has no credentials; set access_key and secret_key, or put keys in the "
         "profile \"{}\" of {}",
         printable(options.bucket), printable(options.profile), printable(path));
  }
  return options;
}

}  // namespace strewfs
