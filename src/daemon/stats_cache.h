#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "jobs/metadata.h"
#include "jobs/stripe_store.h"
#include "jobs/volume_stats.h"

namespace strewfs {

// Spares `status` a walk over the catalog when nothing has changed, and a large, busy volume one
// for every call. Thread-safe.
class StatsCache {
 public:
  VolumeStats get(Metadata& metadata, StripeStore& stripes);

 private:
  std::mutex mutex_;
  VolumeStats stats_;
  std::optional<std::string> taken_at_;  // the committed state; nothing if it had changes on top
  Instant fresh_until_ = Instant::min();
};

}  // namespace strewfs
