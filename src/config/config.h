#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/options.h"
#include "base/clock.h"
#include "config/history.h"
#include "config/policy.h"
#include "config/prices.h"
#include "config/shape.h"
#include "crypto/signature.h"
#include "stripe/store_options.h"

// A config goes from bytes to structs in three steps. yaml_tree.h parses it, within bounds of time
// and memory. Setting (setting.h) wraps each value with its file and line. The readers of backends,
// policies and signatures then check each value and fill in a Config, so every complaint names the
// line, the cause and the mend.
//
// The layers above take a Config as valid. It is a plain value, with no lock.
namespace strewfs {

struct BackendConfig {
  std::string name;
  BackendOptions options;
  Prices prices;
  Hosting hosting;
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

// `on_problem`: who is told of a problem, and how long one must last first.
struct OnProblemConfig {
  std::string command;  // for the shell; empty for none
  Duration after = std::chrono::minutes(15);
  // The same for what a laptop meets every day: no network, and changes that wait for one.
  Duration offline_after = std::chrono::hours(24);
};

// How a mount checks the stored data by itself.
struct ScrubConfig {
  Duration every = std::chrono::days(30);  // zero for never
  std::uint64_t daily_bytes = kGiB;        // for all backends and machines together
};

// A validated config file, with every default filled in.
struct Config {
  std::string path;  // absolute, links resolved
  std::optional<std::array<std::uint8_t, 16>> volume;
  std::vector<BackendConfig> backends;
  std::vector<std::string> backend_files;  // that hold their credentials and certificates
  PolicySet policies;  // as a new volume on `backends` would have them; see `policies_among`
  std::map<std::string, GivenShape> shapes;  // by the policy's name
  // Why `backends` are too few for a new volume, with file and line; empty if they are enough.
  // They may still be the survivors of a volume, which has its key and its policies already.
  std::string shortfall;
  // The same where only their providers are too few. A volume that exists may go on with those.
  std::string dependence;
  bool policies_given = false;  // false: an existing volume's recorded policies apply instead
  KeyConfig key;
  std::optional<SignatureKey> signature;
  std::string state_dir;              // absolute; by default one of this config file's own
  bool state_dir_is_default = false;  // then locate_state puts the volume's own in its place
  std::uint64_t memory_bytes = 256 * kMiB;
  Duration timeout = std::chrono::seconds(30);
  Duration commit_interval = std::chrono::seconds(5);
  Duration gc_grace = std::chrono::hours(1);
  Duration lease = std::chrono::seconds(60);   // its term
  bool is_local = false;                       // `durability: local`
  std::optional<std::uint64_t> journal_bytes;  // its limit; by default it goes by the disk
  std::optional<HistoryConfig> history;        // nothing: as the volume records it
  std::optional<bool> has_many_writers;        // likewise
  std::optional<Secret> coordinator;           // likewise; libpq's URI, or empty for none
  std::string machine;                         // its name; empty for the host's
  EngineKind engine = EngineKind::kIsal;
  bool kernel_random = false;
  ReadMode read_mode = ReadMode::kHedged;
  std::optional<DiskCacheConfig> disk_cache;
  OnProblemConfig on_problem;
  ScrubConfig scrub;
};

// Values for ${NAME}, which go before the environment's.
using Variables = std::map<std::string, Secret>;

// Both throw kUsage with file, line, cause and mend, and touch no backend.
Config load_config(const std::string& path, const Variables& variables = {});
// `text` as if it were the file at `path`, which need not exist.
Config parse_config(std::string_view text, const std::string& path,
                    const Variables& variables = {});

// Throws the config's shortfall as kUsage. For whatever makes a volume, or changes its key or its
// members after the config.
void require_enough_backends(const Config& config);

// The config's policies for a volume of `member_count` backends, which the config may not list
// all. Throws kUsage if one of them does not fit. One of `recorded` that took each backend for a
// provider keeps its shape, if counting providers would lower its secrecy.
PolicySet policies_among(const Config& config, std::size_t member_count,
                         const PolicySet& recorded = {});

// Throws kUsage if a backend, the state directory or the cache lies in or at `mount_point`, or
// `mount_point` lies in a backend.
void check_mount_point(const Config& config, const std::string& mount_point);

// A new passphrase comes in its normal form, and is refused unless it is one line of text, and
// long enough. Any
// other comes as it was read, for `forms_of_passphrase`. An empty one is refused. Asks only on a
// terminal, and twice if `is_new`. `source` must not be kNone.
Secret obtain_passphrase(const PassphraseSource& source, bool is_new);
// Asks for a new one on the terminal. Empty if the answer is an empty line.
Secret offer_passphrase();

// What a key may be wrapped under, given `input` as it was read: its normal form, and its bytes
// less one line end, which is what release 1 took.
std::vector<Secret> forms_of_passphrase(const Secret& input);

}  // namespace strewfs
