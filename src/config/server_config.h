#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/options.h"
#include "base/clock.h"
#include "config/keys.h"

namespace strewfs {

constexpr Keys kServerKeys = {
    "backend users listen tls max_body memory connections timeout gc_interval"};
constexpr Keys kServerUserKeys = {"secret secret_file"};
constexpr Keys kServerTlsKeys = {"certificate_file key_file"};

struct ServerUser {
  std::string name;
  Secret secret;
};

// Both in PEM.
struct ServerTls {
  std::string certificate;
  Secret key;
};

// The validated config of a share server, with every default filled in.
struct ServerConfig {
  BackendOptions backend;
  std::vector<ServerUser> users;
  std::string address = "127.0.0.1";  // numeric, without brackets; loopback unless there is `tls`
  std::uint16_t port = 8440;
  std::optional<ServerTls> tls;
  std::uint64_t max_body_bytes = 64 * kMiB;
  std::uint64_t memory_bytes = 256 * kMiB;
  int connections = 256;
  Duration timeout = std::chrono::seconds(30);
  Duration gc_interval = std::chrono::minutes(1);
};

// Throws kUsage with file, line, cause and mend, and touches no backend.
ServerConfig load_server_config(const std::string& path);

}  // namespace strewfs
