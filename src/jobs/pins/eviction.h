#pragma once

#include <set>
#include <vector>

#include "jobs/pins/survey.h"
#include "stripe/cache/pinned_bytes.h"

namespace strewfs {

// Frees the local copies that no pin needs, and cuts down those of which half is spare. `needs` is
// from a survey of `pins`. Erases the stripes that it cuts down from `met`, as plan_fetch has it.
// Returns false if something had to stay for now, and a later call may free it.
// The copies of the `spared` stripes stay as they are.
bool evict_unpinned(CatalogStore& catalog, PinnedBytes& pinned, const std::vector<Pin>& pins,
                    const StripeNeeds& needs, const std::set<StripeNumber>& spared,
                    StripeNeeds& met, Timestamp now, const Progress& progress);

}  // namespace strewfs
