#include "backends/rclone/remotes.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "backends/http/syntax.h"
#include "backends/ini_file.h"
#include "base/error.h"
#include "base/file.h"
#include "base/home_directory.h"
#include "base/log.h"

namespace strewfs::rclone {
namespace {

constexpr int kMostWrappers = 8;

// Servers and object stores. The other types are clouds for people's documents.
constexpr auto kQuickTypes = std::to_array<std::string_view>(
    {"azureblob", "azurefiles", "b2", "ftp", "gcs", "google cloud storage", "hdfs", "local",
     "memory", "netstorage", "oos", "oracleobjectstorage", "qingstor", "s3", "sftp", "smb", "swift",
     "webdav"});

std::string value_of_variable(const std::string& name) {
  const char* const value = secure_getenv(name.c_str());
  return value != nullptr ? value : "";
}

std::string default_config_file() {
  if (const std::string named = value_of_variable("RCLONE_CONFIG"); !named.empty()) {
    return std::filesystem::absolute(named);
  }
  const std::string xdg = value_of_variable("XDG_CONFIG_HOME");
  const std::string home = home_directory("").value_or("");
  for (const std::string& path : {xdg + "/rclone/rclone.conf", home + "/.config/rclone/rclone.conf",
                                  home + "/.rclone.conf"}) {
    if (path.starts_with('/') && access(path.c_str(), F_OK) == 0) return path;
  }
  return "";
}

IniFile read_config_file(const std::string& path) {
  try {
    return path.empty() ? IniFile() : parse_ini(Secret(read_file(path, 16 * kMiB)));
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return {};
  }
}

// One remote's settings, from rclone's variables or else from its file.
struct RemoteSettings {
  std::string name;
  const IniSection& section;

  std::string operator[](const std::string& key) const {
    std::string variable = fmt::format("RCLONE_CONFIG_{}_{}", name, key);
    for (char& letter : variable) letter = static_cast<char>(std::toupper(std::uint8_t(letter)));
    if (std::string value = value_of_variable(variable); !value.empty()) return value;
    return value_in(section, key);
  }
};

std::string server_url_of(const RemoteSettings& remote) {
  std::string address = remote["host"];
  if (address.find(':') != address.rfind(':') && !address.starts_with('[')) {
    address = "[" + address + "]";
  }
  if (!address.empty() && !remote["port"].empty()) address += ":" + remote["port"];
  if (address.empty()) address = remote["url"];
  if (address.empty()) address = remote["endpoint"];
  if (address.empty() && remote["type"] == "s3") address = "s3.amazonaws.com";
  if (address.empty()) return "";
  try {
    return http::parse_url(address.find("://") == std::string::npos ? "https://" + address
                                                                    : address)
        .origin;
  } catch (const Error&) {
    return "";
  }
}

}  // namespace

RcloneOptions look_up(RcloneOptions place) {
  if (place.config_file.empty()) place.config_file = default_config_file();
  IniFile file = read_config_file(place.config_file);
  place.base_remote = place.remote;
  for (int depth = 0; depth < kMostWrappers; ++depth) {
    const RemoteSettings remote{place.base_remote, file[place.base_remote]};
    const std::string wrapped = remote["remote"];
    if (wrapped.empty()) {
      place.type = remote["type"];
      place.server_url = server_url_of(remote);
      break;
    }
    const std::size_t end = wrapped.find_first_of(":,/");
    if (end == std::string::npos || wrapped[end] == '/') place.type = "local";
    if (end == 0 || !place.type.empty()) break;
    place.base_remote = wrapped.substr(0, end);
  }
  return place;
}

bool takes_few_new_files(const RcloneOptions& place) {
  return std::ranges::count(kQuickTypes, place.type) == 0;
}

}  // namespace strewfs::rclone
