#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "fs/vfs.h"
#include "jobs/pins/survey.h"
#include "stripe/cache/pinned_bytes.h"

namespace strewfs {

// What pinned files need that is not on this machine.
struct FetchPlan {
  std::vector<StripeNumber> stripes;
  std::uint64_t missing_bytes = 0;
  std::uint64_t disk_bytes = 0;  // that it will take there, erring high
};

// `met` holds the needs that are known to be met, which spares a look at their copies. It is
// brought up to date.
FetchPlan plan_fetch(const CatalogStore& catalog, PinnedBytes& pinned, const std::vector<Pin>& pins,
                     const StripeNeeds& needs, StripeNeeds& met, const Progress& progress);

struct FetchOptions {
  Runtime runtime;
  std::uint64_t memory_bytes = 0;                            // for its buffers
  std::function<void(std::uint64_t size_bytes)> on_fetched;  // on any thread
};

// Fetches what it can, and makes that durable. Returns why some of it could not be had. What each
// stripe lacks is looked up again at its turn.
std::optional<Error> fetch_pinned(Vfs& vfs, PinnedBytes& pinned, const std::vector<Pin>& pins,
                                  const FetchPlan& plan, const FetchOptions& options,
                                  const Progress& progress);

}  // namespace strewfs
