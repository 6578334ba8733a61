#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/error.h"
#include "base/mutex.h"

// A backend can answer reads and still take no writes: it is full, its disk is read-only, or the
// credentials may only read. Such a backend stays online, and a block keeps stripes away from it.
//
// The block never lapses by itself, so the backend's state does not flap. It is lifted by a write
// that succeeds, and that write is mostly a probe (pool/space_reserve.h), which costs one object on
// one backend where a stripe would cost a share on each. Probes come after growing pauses, or at
// once when there is reason to hope.
//
// Commits are small, and are what frees space. So they are always tried on a full backend, and on a
// refusing one until that has refused a small put too.
namespace strewfs {

// Why a backend takes no writes, and when to try again. Thread-safe.
class WriteBlock {
 public:
  enum class Cause : std::uint8_t { kNone, kFull, kRefusal };

  struct View {
    Cause cause = Cause::kNone;
    std::string problem;
    std::uint64_t times_lifted = 0;  // for all puts, or for small ones
  };

  // What a probe must get stored.
  struct Trial {
    bool starts_small = false;
    std::uint64_t size_bytes = 0;
    std::size_t reserve_pieces = 1;
  };

  WriteBlock(std::string backend_name, Clock& clock)
      : name_(std::move(backend_name)), clock_(clock) {}

  Cause cause() const { return cause_; }
  View view() const;
  // The last refusal, while not even a commit is worth sending.
  std::optional<Error> find_bar() const;

  // How many pieces of the space reserve a probe must find or put back.
  void set_reserve_pieces(std::size_t count) { reserve_pieces_ = count; }

  void note_stored(std::uint64_t size_bytes);
  // The backend has answered a put with a refusal.
  void note_refused(Cause cause, const std::string& problem, std::uint64_t size_bytes);
  // A put has taken the backend offline. If that happens twice with no such put stored between, the
  // backend has come back for reads alone, and counts as refusing.
  void note_lost(const std::string& problem, std::uint64_t size_bytes);

  // Each makes a probe due at once.
  void note_room_made();
  void note_reason_to_hope();
  // A user waits for a commit. That makes a probe due only once the block proves to be in the way,
  // which `note_in_the_way` says.
  void note_user_waits();
  void note_in_the_way();
  // A program's write was refused, which shortens the longest pauses.
  void note_wanted();

  // Nothing unless a probe is due. `share_bytes` is the size of a share that waits, or 0.
  std::optional<Trial> begin_probe(std::uint64_t share_bytes);
  void end_probe(bool passed);
  bool is_probing() const;

 private:
  void impose(Cause cause, const std::string& problem, std::uint64_t size_bytes) REQUIRES(mutex_);
  void lift() REQUIRES(mutex_);
  void back_off() REQUIRES(mutex_);

  const std::string name_;
  Clock& clock_;
  std::atomic<Cause> cause_ = Cause::kNone;
  std::atomic<std::size_t> reserve_pieces_ = 1;

  mutable Mutex mutex_;
  std::string problem_ GUARDED_BY(mutex_);
  std::uint64_t largest_refused_bytes_ GUARDED_BY(mutex_) = 0;
  std::uint64_t smallest_probed_bytes_ GUARDED_BY(mutex_) = 0;
  std::optional<std::uint64_t> lost_bytes_ GUARDED_BY(mutex_);
  std::uint64_t times_lifted_ GUARDED_BY(mutex_) = 0;
  bool takes_small_puts_ GUARDED_BY(mutex_) = true;
  bool user_waits_ GUARDED_BY(mutex_) = false;
  bool is_probing_ GUARDED_BY(mutex_) = false;
  bool has_hope_ GUARDED_BY(mutex_) = false;  // since the running probe began, if one runs
  Duration pause_ GUARDED_BY(mutex_){};
  Instant last_try_ GUARDED_BY(mutex_){};
};

}  // namespace strewfs
