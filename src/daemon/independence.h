#pragma once

#include "daemon/open_volume.h"
#include "daemon/status.h"

namespace strewfs {

// Adds to `status` what its backends have in common. Where the key, a policy or stored stripes take
// backends at one provider for independent, it says so with the mend, and claims no more than
// holds.
void report_independence(OpenVolume& open, const PolicySet& policies, Status& status);

}  // namespace strewfs
