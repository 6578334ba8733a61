#include "daemon/unlocking.h"

#include <unistd.h>

#include <cerrno>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "jobs/members/retirements.h"
#include "keys/kept_key.h"

namespace strewfs {
namespace {

// Long enough for a cloud's first answers, and short enough that a mount on a train is prompt.
constexpr Duration kWaitBeforeKeptKey = std::chrono::milliseconds(2500);
// A marker holds as much as the slots, and the generation.
constexpr std::size_t kMaxKeptKeyBytes = 2 * kMaxMarkerBytes;

// Empty if there is none.
std::string read_kept_key(const StateDirectory& state) {
  try {
    return read_file(state.key_path(), kMaxKeptKeyBytes);
  } catch (const Error& error) {
    log::debug("{}", error.what());
    return "";
  }
}

void remove_kept_key(const StateDirectory& state) {
  if (access(state.key_path().c_str(), F_OK) != 0 || unlink(state.key_path().c_str()) == 0) return;
  log::warning("cannot remove {}, which is out of date: {}; remove it by hand", state.key_path(),
               errno_text(errno));
}

// One unlocking, over all its tries.
class Unlocker {
 public:
  explicit Unlocker(const Unlocking& unlocking)
      : wanted_(unlocking),
        clock_(unlocking.runtime.clock),
        passphrase_(unlocking.passphrase),
        request_{.pin = unlocking.config.volume, .signature = unlocking.config.signature} {
    const PassphraseSource& source = wanted_.config.key.passphrase;
    if (const auto memory = wanted_.state.recall(); memory && !request_.pin) {
      request_.pin = memory->volume;
    }
    if (passphrase_ ? passphrase_->empty() : source.kind == PassphraseSource::Kind::kNone) return;
    request_.passphrase = [this, &source] {
      if (!passphrase_) passphrase_ = obtain_passphrase(source, false);
      return *passphrase_;
    };
    if (wanted_.may_use_kept_key) kept_ = read_kept_key(wanted_.state);
  }

  UnlockResult run() {
    for (bool has_warned = false;; has_warned = true) {
      try {
        return try_once();
      } catch (const Error& error) {
        const std::vector<std::string> retired = recall_retirements(wanted_.config);
        if (error.fault() != Fault::kDenied && !retired.empty()) {
          fail(error.fault(), "the volume cannot be opened with this config: {} ({})",
               join(retired, "; "), error.what());
        }
        if (error.fault() != Fault::kUnavailable || clock_.now() >= wanted_.deadline) throw;
        if (!has_warned) log::warning("waiting for the backends: {}", error.what());
      }
      clock_.sleep_for(kPauseWhileBackendsAreAway);
    }
  }

 private:
  UnlockResult try_once() {
    const std::string kept = std::exchange(kept_, {});
    MarkerFolders folders = gather_markers(
        wanted_.members, clock_, kept.empty() ? Instant::max() : clock_.now() + kWaitBeforeKeptKey);
    try {
      UnlockedKey key = unlock(folders, request_, wanted_.runtime.random);
      return {std::move(key), std::move(folders)};
    } catch (const Error& error) {
      // A hotel's login page makes every backend refuse access.
      const bool is_cut_off = error.fault() == Fault::kUnavailable || folders.read.empty();
      if (kept.empty() || !(is_cut_off || error.fault() == Fault::kDenied)) throw;
      std::optional<UnlockedKey> key = unlock_kept_key(kept, request_);
      if (key && !replace_if_outdated(*key, folders)) {
        return {std::move(*key), std::move(folders), true};
      }
      // The passphrase may be a newer one, which only the backends know.
      if (!key && is_cut_off) {
        log::warning(
            "the volume needs its backends, since this passphrase and config do not open {}",
            wanted_.state.key_path());
      }
      throw;
    }
  }

  // A passphrase that has been changed must not go on opening the volume when the network is away.
  bool replace_if_outdated(const UnlockedKey& kept, const MarkerFolders& folders) const {
    const std::optional<UnlockedKey> newest = newest_key(folders, kept.keys);
    if (!newest || newest->generation.number <= kept.generation.number) return false;
    update_kept_key(wanted_.config, wanted_.state, *newest, true, wanted_.runtime.random);
    return true;
  }

  const Unlocking& wanted_;
  Clock& clock_;
  std::optional<Secret> passphrase_;
  UnlockRequest request_;
  std::string kept_;  // until it has been tried
};

}  // namespace

UnlockResult unlock_volume(const Unlocking& unlocking) {
  return Unlocker(unlocking).run();
}

void update_kept_key(const Config& config, const StateDirectory& state, const UnlockedKey& key,
                     bool is_writer, Random& random) {
  if (is_writer && !config.is_local) return remove_kept_key(state);
  const std::optional<Generation> kept = generation_of_kept_key(read_kept_key(state), key.keys);
  // A backend that missed a change of passphrase may have given an earlier generation.
  if (kept ? kept->number >= key.generation.number : !is_writer) return;
  if (!key.wrapped.has_passphrase) return remove_kept_key(state);
  try {
    replace_file(state.key_path(), as_bytes(encode_kept_key(key, random)));
  } catch (const Error& error) {
    log::warning("the next mount needs the backends, since the key cannot be kept: {}",
                 error.what());
    remove_kept_key(state);
  }
}

}  // namespace strewfs
