#include "daemon/stats_cache.h"

#include "base/wire.h"

namespace strewfs {
namespace {

constexpr Duration kSlowCensus = std::chrono::seconds(1);
constexpr int kFreshnessFactor = 20;

}  // namespace

Census CensusCache::get(const Site& site) {
  const std::scoped_lock lock(mutex_);
  const Commit head = site.head();
  std::optional<std::string> state;
  if (!site.vfs.changed_since())
    state = to_wire(head.last_change, head.roster, site.damage.version());
  const Instant start = site.clock().now();
  if ((state && state == taken_at_) || start < fresh_until_) return census_;

  census_ = take_census(site);
  taken_at_ = std::move(state);
  const Duration took = site.clock().now() - start;
  if (took > kSlowCensus) fresh_until_ = start + kFreshnessFactor * took;
  return census_;
}

}  // namespace strewfs
