#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/options.h"
#include "base/clock.h"
#include "config/policy.h"
#include "config/prices.h"
#include "crypto/signature.h"
#include "store/store_options.h"

namespace strewfs {

struct BackendConfig {
  std::string name;
  BackendOptions options;
  Prices prices;
};

// Where a passphrase comes from. Nothing is read, run or asked until it is needed.
struct PassphraseSource {
  enum class Kind : std::uint8_t { kNone, kFile, kCommand, kAsk };
  Kind kind = Kind::kNone;
  std::string argument;   // the absolute path, or the shell command
  std::string directory;  // where the command runs; empty for the current one
};

struct KeyConfig {
  int secrecy = 0;
  bool secrecy_given = false;  // false: the default for these backends and policies
  PassphraseSource passphrase;
};

// A validated config file, with every default filled in.
struct Config {
  std::string path;  // absolute, links resolved
  std::optional<std::array<std::uint8_t, 16>> volume;
  std::vector<BackendConfig> backends;
  PolicySet policies;
  bool policies_given = false;  // false: an existing volume's recorded policies apply instead
  KeyConfig key;
  std::optional<SignatureKey> signature;
  std::string state_dir;  // absolute; by default one of this config file's own
  std::uint64_t memory_bytes = 256 * kMiB;
  Duration timeout = std::chrono::seconds(30);
  Duration commit_interval = std::chrono::seconds(5);
  Duration gc_grace = std::chrono::hours(1);
  EngineKind engine = EngineKind::kIsal;
  bool kernel_random = false;
  ReadMode read_mode = ReadMode::kHedged;
  std::optional<DiskCacheConfig> disk_cache;
};

// Both throw kUsage with file, line, cause and mend, and touch no backend.
Config load_config(const std::string& path);
// `text` as if it were the file at `path`, which need not exist.
Config parse_config(std::string_view text, const std::string& path);

// The text of a config for these backend paths or URLs, as typed in the current directory.
std::string draft_config(const std::vector<std::string>& backends);

// Throws kUsage if a backend, the state directory or the cache lies in or at `mount_point`, or
// `mount_point` lies in a backend.
void check_mount_point(const Config& config, const std::string& mount_point);

// Without one trailing LF or CRLF; an empty one is refused. Asks only on a terminal, and twice
// if `is_new`. `source` must not be kNone.
Secret obtain_passphrase(const PassphraseSource& source, bool is_new);

}  // namespace strewfs
