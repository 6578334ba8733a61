#pragma once

#include "catalog/catalog.h"
#include "config/config.h"
#include "volume/volume.h"

// The volume records its policies, so that no config weakens them by accident.
namespace strewfs {

// With the members that `roster` has in place of those that were recorded.
PolicySet recorded_policies(Catalog& catalog, const Roster& roster);
// They must be bound.
void record_policies(Catalog& catalog, const PolicySet& policies);

// Throws kUsage if a policy names a backend that is not among `members`.
void check_backends_are_known(const PolicySet& policies, const Members& members);

// Throws kUsage if `wanted` raises the parity beyond what the key would survive.
void check_key_survives(const PolicySet& recorded, const PolicySet& wanted,
                        const Generation& generation);

}  // namespace strewfs
