#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "crypto/key.h"

// Where a backend is and how to get in: validated, with variables expanded and files read.
namespace strewfs {

struct DirectoryOptions {
  std::string path;  // absolute
};

// Puts in the credentials that their files hold now, or throws. Empty if none came from a file.
template <typename Options>
using Renewal = std::function<void(Options&)>;

enum class S3Addressing : std::uint8_t { kAutomatic, kPath, kVirtualHost };

struct S3Options {
  std::string bucket;
  std::string prefix;    // not encoded; no slash at either end; may be empty
  std::string endpoint;  // "https://host[:port]"; empty for AWS
  std::string region;    // empty for us-east-1
  S3Addressing addressing = S3Addressing::kAutomatic;
  Secret access_key;
  Secret secret_key;
  Secret session_token;
  std::string profile;  // of the AWS credentials file, in place of the three above
  Renewal<S3Options> renew;
};

struct WebDavOptions {
  std::string url;  // as the user wrote it; no credentials, no slash at the end
  std::string user;
  Secret password;
  Secret bearer_token;
  Renewal<WebDavOptions> renew;
};

struct AzureOptions {
  std::string account;
  std::string container;
  std::string prefix;    // as for S3
  std::string endpoint;  // "http://host:port/account" for an emulator; empty for Azure
  Secret key;            // base64
  Secret sas;            // a query string, without the '?'
  Renewal<AzureOptions> renew;
};

struct RcloneOptions {
  std::string remote;       // its name in rclone's config, without the colon
  std::string path;         // as the user wrote it, with no slash at the end; may be empty
  std::string config_file;  // absolute; empty for the one that rclone finds by itself

  // What rclone's config says of the remote that holds the bytes, which lies behind any `alias` or
  // `crypt`. The last two are empty where it does not say, as when it is encrypted.
  std::string base_remote;  // `remote` itself, unless that wraps another
  std::string type;         // "drive", "sftp"
  std::string server_url;   // "https://host[:port]" under any protocol; empty for Drive and such
};

struct BackendOptions {
  std::variant<DirectoryOptions, S3Options, WebDavOptions, AzureOptions, RcloneOptions> place;
  std::string ca_file;
  std::optional<std::uint64_t> upload_bytes_per_second;
  std::optional<std::uint32_t> connections;  // the most calls that may run at once
};

}  // namespace strewfs
