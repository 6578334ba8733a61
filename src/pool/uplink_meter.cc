#include "pool/uplink_meter.h"

#include <algorithm>
#include <cmath>

#include "base/bytes.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kLeastMeteredBytes = 64 * kKiB;
// An fsync waits for the commit that is under way and then for its own: for two windows.
constexpr Duration kWindowTime = std::chrono::seconds(2);
constexpr Duration kFadingTime = std::chrono::seconds(4);
// A machine that has been idle for this long may be on another line.
constexpr Duration kRateLifetime = std::chrono::minutes(1);
// Only a share can show that a slow backend has recovered, and one that has not holds it up.
constexpr Duration kFirstSlowSpell = std::chrono::minutes(1);
constexpr Duration kLongestSlowSpell = std::chrono::minutes(16);

}  // namespace

UplinkMeter::Put::Put(UplinkMeter& meter, std::uint64_t size_bytes)
    : meter_(meter), size_bytes_(size_bytes), start_(meter.clock_.now()) {
  if (size_bytes < kLeastMeteredBytes) return;
  const Lock lock(meter_.mutex_);
  if (meter_.running_++ == 0) meter_.busy_since_ = start_;
}

UplinkMeter::Put::~Put() {
  const Lock lock(meter_.mutex_);
  const Instant now = meter_.clock_.now();
  if (is_stored_) meter_.round_trip_ = std::min(meter_.round_trip_, now - start_);
  if (size_bytes_ < kLeastMeteredBytes) return;
  --meter_.running_;
  if (is_stored_) meter_.count(size_bytes_, now);
}

void UplinkMeter::count(std::uint64_t size_bytes, Instant now) {
  const Seconds busy = now - busy_since_;
  const bool is_outdated = !last_counted_ || busy_since_ - *last_counted_ > kRateLifetime;
  const double kept = is_outdated ? 0 : std::exp(-busy / kFadingTime);
  bytes_ = (kept * bytes_) + static_cast<double>(size_bytes);
  busy_ = (kept * busy_) + busy;
  last_counted_ = busy_since_ = now;
}

std::optional<std::uint64_t> UplinkMeter::window_bytes() const {
  const Lock lock(mutex_);
  if (!last_counted_ || clock_.now() - *last_counted_ > kRateLifetime) return std::nullopt;
  const Seconds busy = std::max<Seconds>(busy_, std::chrono::milliseconds(1));
  return static_cast<std::uint64_t>(bytes_ * ((kWindowTime + (2 * round_trip_)) / busy));
}

bool UplinkMeter::note_outrun() {
  const Lock lock(mutex_);
  if (is_slow()) return false;
  const Instant now = clock_.now();
  const bool is_relapse = now - kFirstSlowSpell < slow_until_.load();
  slow_for_ = is_relapse ? std::min(2 * slow_for_, kLongestSlowSpell) : kFirstSlowSpell;
  slow_until_ = now + slow_for_;
  return true;
}

}  // namespace strewfs
