#include "config/server_config.h"

#include <arpa/inet.h>

#include "backends/http/syntax.h"
#include "base/error.h"
#include "base/file.h"
#include "config/backend_reader.h"
#include "config/paths.h"
#include "config/secrets.h"
#include "config/setting.h"
#include "config/url.h"

namespace strewfs {
namespace {

using namespace std::chrono_literals;

// Nothing slows down a guesser, so a secret must be beyond guessing.
constexpr std::size_t kLeastSecretBytes = 16;

ServerUser read_user(const Setting& entry) {
  if (!is_made_of(entry.key(), "-_.")) {
    entry.refuse("needs a name made of letters, digits, dots and dashes; rename it");
  }
  if (!entry.is_map()) entry.refuse("needs a secret; write `{{secret_file: FILE}}`");
  entry.check_keys(kServerUserKeys);
  ServerUser user{entry.key(), Secret(read_secret(entry, "secret"))};
  if (user.secret.reveal().size() < kLeastSecretBytes) {
    entry.refuse("needs a secret of at least {} characters; make one with `openssl rand -hex 16`",
                 kLeastSecretBytes);
  }
  return user;
}

std::vector<ServerUser> read_users(const Setting& top) {
  std::vector<ServerUser> users;
  if (const auto section = top.find("users")) {
    for (const Setting& entry : section->named_entries("user")) users.push_back(read_user(entry));
  }
  if (users.empty()) {
    top.refuse("has no users; write `users:`, and indent `name: {{secret_file: FILE}}` below");
  }
  return users;
}

std::string read_pem(const Setting& tls, std::string_view key) {
  const std::optional<Setting> file = tls.find(key);
  if (!file) tls.refuse("lacks \"{}\"; add it", key);
  const std::string path = file->path();
  try {
    return read_file(path, kMiB);
  } catch (const Error& error) {
    file->refuse("must name a PEM file: {}", error.what());
  }
}

// Nothing if `address` is not numeric.
std::optional<bool> is_loopback(const std::string& address) {
  in_addr v4{};
  if (inet_pton(AF_INET, address.c_str(), &v4) == 1) return ntohl(v4.s_addr) >> 24 == 127;
  in6_addr v6{};
  if (inet_pton(AF_INET6, address.c_str(), &v6) == 1) return IN6_IS_ADDR_LOOPBACK(&v6);
  return std::nullopt;
}

void read_listen(const Setting& setting, ServerConfig& config) {
  const std::string text = setting.text();
  const std::size_t colon = text.rfind(':');
  const bool has_address = colon != std::string::npos;
  const std::uint64_t port =
      http::parse_number(has_address ? text.substr(colon + 1) : text).value_or(0);
  if (has_address) config.address = text.substr(0, colon);
  if (config.address.starts_with('[') && config.address.ends_with(']')) {
    config.address = config.address.substr(1, config.address.size() - 2);
  }
  const std::optional<bool> loopback = is_loopback(config.address);
  if (port == 0 || port > UINT16_MAX || !loopback) {
    setting.refuse("is {}; write a port, or a numeric address and a port, as in 127.0.0.1:8440",
                   in_quotes(text));
  }
  config.port = static_cast<std::uint16_t>(port);
  if (!*loopback && !config.tls) {
    setting.refuse(
        "is not on loopback, where plain HTTP would show the users' secrets; add "
        "`tls: {{certificate_file: PEM, key_file: PEM}}`");
  }
}

void read_limits(const Setting& top, ServerConfig& config) {
  if (const auto size = top.find("max_body")) config.max_body_bytes = size->size(kMiB, 512 * kMiB);
  if (const auto size = top.find("memory"))
    config.memory_bytes = size->size(16 * kMiB, 1024 * kGiB);
  if (const auto count = top.find("connections")) config.connections = count->integer(1, 10'000);
  if (const auto time = top.find("timeout")) config.timeout = time->duration(1s, 24h);
  if (const auto time = top.find("gc_interval")) config.gc_interval = time->duration(10ms, 24h);
}

Secret read_config_text(const std::string& path) {
  try {
    return Secret(read_file(path, kMaxConfigBytes));
  } catch (const Error& error) {
    fail(Fault::kUsage, "{}; name a server's YAML config", error.what());
  }
}

}  // namespace

ServerConfig load_server_config(const std::string& path) {
  const YamlNode root = parse_yaml(read_config_text(path).reveal(), path);
  const std::string real = follow_links(path);
  const ConfigFile file{path, absolute_path("..", real)};
  const Setting top(file, root, std::string(kWholeConfig));
  top.check_keys(kServerKeys);

  const std::optional<Setting> backend = top.find("backend");
  if (!backend) top.refuse("does not say where to store; add `backend: PATH-OR-URL`");
  ServerConfig config{.backend = read_backend(*backend), .users = read_users(top)};
  if (const auto tls = top.find("tls")) {
    tls->check_keys(kServerTlsKeys);
    config.tls = ServerTls{read_pem(*tls, "certificate_file"), Secret(read_pem(*tls, "key_file"))};
  }
  if (const auto listen = top.find("listen")) read_listen(*listen, config);
  read_limits(top, config);
  return config;
}

}  // namespace strewfs
