#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/job_gate.h"
#include "daemon/open_volume.h"
#include "jobs/pins/fetch.h"
#include "jobs/pins/manifest.h"

// Pins keep files on this machine. The state directory's folder `pins` has their list, and their
// bytes (stripe/cache/pinned_bytes.h). Bytes get there in four ways, of which only the last needs a
// backend:
//
//   a write to a pinned file      is copied as it is packed
//   a job that moves pinned bytes carries them along (PinnedBytes::Move)
//   another machine's such job    is noticed by the PinManifest
//   all else                      is fetched
//
// After a change of the catalog, a *round* follows the pins to their present places, surveys their
// trees, plans what to fetch, and evicts what is spare. Rounds take a bounded part of the time.
//
// One process at a time keeps the folder. Any other mount only reads it, until that one has ended.
//
// The gate lets one round or command run at a time. `mutex_` guards what writes and reports look
// at, and comes after the catalog's lock.
namespace strewfs {

struct PinStatus {
  PinList list;
  bool is_current = false;  // its figures take in every change so far
  std::string problem;      // why something is missing
};

// Thread-safe.
class PinKeeper final : private PackListener {
 public:
  enum class Role : std::uint8_t {
    kReport,  // shows the list as it was saved
    kWrite,   // a command: keeps what it writes or moves, and makes no rounds
    kMount,
  };

  PinKeeper(OpenVolume& open, Vfs& vfs, PinnedBytes& pinned, Role role);
  PinKeeper(const PinKeeper&) = delete;
  PinKeeper& operator=(const PinKeeper&) = delete;
  ~PinKeeper() override;

  // Both take a path that is absolute within the volume, and need the catalog loaded.

  // Returns once all of it is here, and gives its size. Throws kFull, with nothing pinned, if it
  // does not fit. After any other failure it stays pinned.
  std::uint64_t pin(const std::string& path, const Progress& progress);
  // Removes the pins at and under `path`, frees their bytes, and says how many they were. Throws if
  // `path` lies in a pinned folder and there were none.
  std::size_t unpin(const std::string& path, const Progress& progress);

  // For a timer. It downloads only while `may_fetch` says so.
  void tend(const std::function<bool()>& may_fetch);
  PinStatus status() const;
  // Ends what is running at its next step.
  void stop() { gate_.close(); }
  // The last call, with no timer running.
  void close();

 private:
  bool wants(const CatalogView& catalog, InodeId file) override;
  void take(const Extent& extent, ByteView stored) noexcept override;

  // The others run inside the gate, or while no other thread knows of this.
  bool try_to_own();
  void own();
  void load_list();
  std::vector<Pin> followed_pins() const;
  void set_pins(std::vector<Pin> pins);
  void save_list(const PinList& list);

  void make_round(const Progress& progress);
  void replan(const Progress& progress);
  void evict(const Progress& progress);
  void fetch_if_due(const std::function<bool()>& may_fetch, const Progress& progress);
  std::optional<Error> fetch(const std::vector<Pin>& pins, const FetchPlan& plan,
                             const Progress& progress);
  FetchPlan plan_for(const std::vector<Pin>& pins, const Progress& progress);
  void require_room(const std::string& path, const std::vector<Pin>& pins,
                    const Progress& progress);

  OpenVolume& open_;
  Clock& clock_;
  Vfs& vfs_;
  PinnedBytes& pinned_;
  const Role role_;
  const std::string directory_;
  const Key key_;

  JobGate gate_;
  Descriptor lock_;  // held while this process keeps the folder
  PinManifest manifest_;
  StripeNeeds needs_;
  StripeNeeds met_;
  FetchPlan plan_;
  // The copies that were there when the list proved unreadable. They stay until an unpin or the
  // next mount, so that pinning again needs no download.
  std::set<StripeNumber> spared_;
  Instant next_round_ = Instant::min();
  Instant next_eviction_ = Instant::max();
  Instant next_fetch_ = Instant::min();
  Duration fetch_pause_{};
  std::size_t online_at_fetch_ = 0;

  mutable Mutex mutex_;
  PinList list_ GUARDED_BY(mutex_);
  PinCoverage coverage_ GUARDED_BY(mutex_){list_.pins};
  std::optional<std::uint64_t> surveyed_at_ GUARDED_BY(mutex_);  // the catalog's count of changes
  std::string list_failure_ GUARDED_BY(mutex_);
  std::string fetch_failure_ GUARDED_BY(mutex_);
};

}  // namespace strewfs
