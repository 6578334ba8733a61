#include "pool/write_block.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"
#include "base/log.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kSmallPutBytes = 128 * kKiB;
// With no stripe waiting, this much room is enough to let writes in again.
constexpr std::uint64_t kUsefulRoomBytes = 512 * kKiB;

constexpr Duration kFirstProbePause = std::chrono::seconds(2);
constexpr int kProbePauseFactor = 3;
// A probe that fails at its first small put costs next to nothing; another may cost a share.
constexpr Duration kLongestCheapPause = std::chrono::minutes(1);
constexpr Duration kLongestCostlyPause = std::chrono::minutes(15);
constexpr Duration kLongestWantedPause = std::chrono::seconds(30);
// A block that returns sooner than this after a write succeeded goes on with its long pauses.
constexpr Duration kRelapseTime = std::chrono::minutes(1);

}  // namespace

WriteBlock::View WriteBlock::view() const {
  const Lock lock(mutex_);
  return {cause_, problem_, times_lifted_};
}

std::optional<Error> WriteBlock::find_bar() const {
  if (cause_ != Cause::kRefusal) return std::nullopt;
  const Lock lock(mutex_);
  if (takes_small_puts_ || has_hope_ || clock_.now() >= last_try_ + pause_) return std::nullopt;
  return Error(Fault::kUnavailable, "it refuses writes: " + problem_);
}

void WriteBlock::note_stored(std::uint64_t size_bytes) {
  const Lock lock(mutex_);
  if (lost_bytes_ && 2 * size_bytes >= *lost_bytes_) lost_bytes_.reset();
  // On a full backend only a probe counts, since it puts the space reserve back first.
  if (cause_ != Cause::kRefusal) return;
  if (!std::exchange(takes_small_puts_, true)) ++times_lifted_;
  if (size_bytes >= largest_refused_bytes_ && !is_probing_) lift();
}

void WriteBlock::note_refused(Cause cause, const std::string& problem, std::uint64_t size_bytes) {
  const Lock lock(mutex_);
  if (cause != cause_) {
    if (cause == Cause::kFull) log::warning("backend {} is full: {}", name_, problem);
    if (cause == Cause::kRefusal) log::warning("backend {} refuses writes: {}", name_, problem);
    impose(cause, problem, size_bytes);
    return;
  }
  problem_ = problem;
  if (!is_probing_) largest_refused_bytes_ = std::max(largest_refused_bytes_, size_bytes);
  if (cause != Cause::kRefusal || size_bytes > kSmallPutBytes) return;
  takes_small_puts_ = false;
  // A commit that was let through after the pause has told as much as a probe.
  if (!is_probing_ && (std::exchange(has_hope_, false) || clock_.now() >= last_try_ + pause_)) {
    back_off();
  }
}

void WriteBlock::note_lost(const std::string& problem, std::uint64_t size_bytes) {
  const Lock lock(mutex_);
  if (std::exchange(lost_bytes_, size_bytes)) impose(Cause::kRefusal, problem, size_bytes);
}

void WriteBlock::note_room_made() {
  const Lock lock(mutex_);
  pause_ = {};
  has_hope_ = true;
}

void WriteBlock::note_reason_to_hope() {
  const Lock lock(mutex_);
  has_hope_ = true;
}

void WriteBlock::note_user_waits() {
  const Lock lock(mutex_);
  user_waits_ = cause_ != Cause::kNone;
}

void WriteBlock::note_in_the_way() {
  const Lock lock(mutex_);
  has_hope_ |= std::exchange(user_waits_, false);
}

void WriteBlock::note_wanted() {
  const Lock lock(mutex_);
  pause_ = std::min(pause_, kLongestWantedPause);
}

std::optional<WriteBlock::Trial> WriteBlock::begin_probe(std::uint64_t share_bytes) {
  const Lock lock(mutex_);
  if (cause_ == Cause::kNone || is_probing_) return std::nullopt;
  Trial trial{.starts_small = cause_ == Cause::kRefusal,
              .size_bytes = largest_refused_bytes_,
              .reserve_pieces = reserve_pieces_};
  bool may_fit = false;
  if (cause_ == Cause::kFull) {
    trial.size_bytes = share_bytes > 0 ? share_bytes : std::min(trial.size_bytes, kUsefulRoomBytes);
    // A large stripe must not hold up the small one with which gc would make room for it.
    may_fit = share_bytes > 0 && 2 * share_bytes <= smallest_probed_bytes_;
  }
  const bool is_due = has_hope_ || clock_.now() >= last_try_ + pause_;
  if (!is_due && !may_fit) return std::nullopt;
  smallest_probed_bytes_ =
      has_hope_ ? trial.size_bytes : std::min(smallest_probed_bytes_, trial.size_bytes);
  has_hope_ = false;
  is_probing_ = true;
  return trial;
}

void WriteBlock::end_probe(bool passed) {
  const Lock lock(mutex_);
  is_probing_ = false;
  passed ? lift() : back_off();
}

bool WriteBlock::is_probing() const {
  const Lock lock(mutex_);
  return is_probing_;
}

void WriteBlock::impose(Cause cause, const std::string& problem, std::uint64_t size_bytes) {
  if (cause_ == Cause::kNone && clock_.now() - last_try_ > kRelapseTime) pause_ = {};
  cause_ = cause;
  problem_ = problem;
  largest_refused_bytes_ = size_bytes;
  smallest_probed_bytes_ = size_bytes;
  takes_small_puts_ = cause == Cause::kFull || size_bytes > kSmallPutBytes;
  has_hope_ = false;
  user_waits_ = false;
  if (!is_probing_) back_off();
}

void WriteBlock::lift() {
  if (cause_.exchange(Cause::kNone) == Cause::kNone) return;
  problem_.clear();
  lost_bytes_.reset();
  last_try_ = clock_.now();
  ++times_lifted_;
  log::info("backend {} takes writes again", name_);
}

void WriteBlock::back_off() {
  pause_ = std::clamp(kProbePauseFactor * pause_, kFirstProbePause,
                      takes_small_puts_ ? kLongestCostlyPause : kLongestCheapPause);
  last_try_ = clock_.now();
}

}  // namespace strewfs
