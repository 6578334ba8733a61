#pragma once

#include <cstdint>

#include "jobs/site.h"

namespace strewfs {

struct RestripeReport {
  std::uint64_t stripes = 0;  // that were not as the policies of their files ask
  std::uint64_t bytes = 0;    // written bytes that are stored anew
  // Those of the stripes that stay as they were, beside the new ones:
  std::uint64_t held_stripes = 0;   // for a snapshot
  std::uint64_t stuck_stripes = 0;  // since they are damaged, or a deleted file in them is open
};

// Brings every file's data under `site.policies`, which new writes must follow already. The old
// stripes are condemned. Throws if the backends cannot store some policy in full.
RestripeReport restripe(const Worksite& site);
// What that would do.
RestripeReport forecast_restripe(const Site& site);

}  // namespace strewfs
