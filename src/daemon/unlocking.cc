#include "daemon/unlocking.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "jobs/members/retirements.h"
#include "keys/kept_key.h"
#include "volume/key_memory.h"

namespace strewfs {
namespace {

// Long enough for a cloud's first answers, and short enough that a mount on a train is prompt.
constexpr Duration kWaitBeforeKeptKey = std::chrono::milliseconds(2500);
// The markers take a connection, a listing and a get; and as much again is to spare.
constexpr int kLatenciesForMarkers = 6;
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

std::string marker_wait_path(const StateDirectory& state) {
  return state.path() + "/marker-wait";
}

Duration wait_before_kept_key(const StateDirectory& state, Duration timeout) {
  try {
    const std::chrono::milliseconds noted(
        from_wire<std::uint32_t>(read_file(marker_wait_path(state), kKiB)));
    return std::max(kWaitBeforeKeptKey, std::min<Duration>(noted, timeout));
  } catch (const Error&) {
    return kWaitBeforeKeptKey;
  }
}

// One unlocking, over all its tries.
class Unlocker {
 public:
  explicit Unlocker(const Unlocking& unlocking)
      : wanted_(unlocking),
        clock_(unlocking.runtime.clock),
        passphrase_(unlocking.passphrase),
        request_{.pin = unlocking.config.volume,
                 .signature = unlocking.config.signature,
                 .further_passphrase = unlocking.further_passphrase} {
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
    const Instant deadline =
        kept.empty() ? Instant::max()
                     : clock_.now() + wait_before_kept_key(wanted_.state, wanted_.config.timeout);
    MarkerFolders folders = gather_markers(wanted_.members, clock_, deadline);
    try {
      UnlockedKey key = unlock(folders, request_, wanted_.runtime.random);
      refuse_former_passphrase(key, folders);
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

  // Backends that missed a change of passphrase, or were restored, still open under the old one.
  // A change of which no backend has a trace any more was undone, and the old one holds.
  void refuse_former_passphrase(const UnlockedKey& key, const MarkerFolders& folders) const {
    const std::string kept = read_kept_key(wanted_.state);
    const std::optional<Generation> newer = generation_of_kept_key(kept, key.keys);
    if (!newer || newer->number <= key.generation.number ||
        newer->slots_id == key.generation.slots_id || unlock_kept_key(kept, request_)) {
      return;
    }
    std::set<MemberId> witnesses;
    std::size_t holders = 0;
    bool has_replaced_any = false;
    for (const auto& [member, folder] : folders.read) {
      const auto has = [&markers = folder.markers](const Generation& generation) {
        return std::ranges::any_of(markers, [&](const Marker& marker) {
          return marker.generation.slots_id == generation.slots_id;
        });
      };
      for (const Marker& marker : folder.markers) witnesses.insert(marker.member);
      holders += has(*newer) ? 1 : 0;
      has_replaced_any |= has(*newer) && !has(key.generation);
    }
    // Too few markers to open, each beside an old one, are what an interrupted change has left.
    const std::size_t unseen =
        newer->member_count() - std::min(newer->member_count(), witnesses.size());
    const bool has_trace = has_replaced_any || (holders > 0 && holders + unseen > newer->secrecy);
    // The old passphrase holds until the new key is in force, so such a change needs no witnesses.
    const bool is_unfinished = !key.keys.ring->has(newer->key_number) &&
                               !remembers_later_key(wanted_.state.path(), key.keys);
    if (!has_trace && (is_unfinished || witnesses.size() >= newer->member_count())) {
      return remove_kept_key(wanted_.state);
    }
    fail(Fault::kDenied,
         "wrong passphrase for this volume: it has been changed, and fits only the older volume "
         "headers that some backends show; give the new one, or if all backends were restored from "
         "an old copy, delete {}",
         wanted_.state.key_path());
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

// Most of the members give the key, so the slowest of that many counts.
void note_marker_wait(const StateDirectory& state, const std::vector<Member*>& online) {
  std::vector<Duration> latencies;
  latencies.reserve(online.size());
  for (const Member* member : online) latencies.push_back(member->report().latency);
  if (latencies.empty()) return;
  std::ranges::sort(latencies);
  const Duration wait = kLatenciesForMarkers * latencies[latencies.size() / 2];
  if (wait <= kWaitBeforeKeptKey) {
    unlink(marker_wait_path(state).c_str());
    return;
  }
  try {
    const auto milliseconds = static_cast<std::uint32_t>(wait / std::chrono::milliseconds(1));
    replace_file(marker_wait_path(state), as_bytes(to_wire(milliseconds)));
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

void update_kept_key(const Config& config, const StateDirectory& state, const UnlockedKey& key,
                     bool is_writer, Random& random) {
  if (is_writer && !config.is_local) return remove_kept_key(state);
  const std::optional<Generation> kept = generation_of_kept_key(read_kept_key(state), key.keys);
  // A backend that missed a change of passphrase may have given an earlier generation.
  const bool is_as_new = kept && kept->number >= key.generation.number &&
                         kept->key_number >= key.generation.key_number;
  if (kept ? is_as_new : !is_writer) return;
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
