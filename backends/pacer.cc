#include "backends/pacer.h"

#include <algorithm>

namespace strewfs {
namespace {

// Turns are short, so that a commit is not kept waiting behind shares and no connection idles.
constexpr std::uint64_t kTurnsPerSecond = 100;
// Unused time is kept this long, which makes up for late wake-ups.
constexpr Duration kCredit = std::chrono::milliseconds(50);

}  // namespace

std::size_t Pacer::admit(std::size_t wanted_bytes, Call& call) {
  if (!bytes_per_second_) return wanted_bytes;
  const std::uint64_t rate = std::max<std::uint64_t>(*bytes_per_second_, 1);
  const std::uint64_t size =
      std::min<std::uint64_t>(wanted_bytes, divide_up(rate, kTurnsPerSecond));
  const std::chrono::duration<double> length(static_cast<double>(size) / static_cast<double>(rate));
  const Instant turn = reserve(std::chrono::ceil<Duration>(length));
  for (Instant now = clock_.now(); now < turn && !call.cancelled(); now = clock_.now()) {
    clock_.sleep_for(std::min(turn - now, kCancelPollInterval));
    call.note_progress();
  }
  return size;
}

Instant Pacer::reserve(Duration length) {
  const Lock lock(mutex_);
  const Instant turn = std::max(free_from_, clock_.now() - kCredit);
  free_from_ = turn + length;
  return turn;
}

}  // namespace strewfs
