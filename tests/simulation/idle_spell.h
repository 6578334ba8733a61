#pragma once

#include "tests/simulation/world.h"

namespace strewfs::simulation {

// Leaves a running machine alone for `length`, but for a monitor that polls `status`, and checks
// the idle budget at the providers: three requests in any minute, and none that puts or removes.
// The count starts afresh after a commit, which shows that work was owed, and when a backend comes
// or goes. Returns how long it ran.
Duration spend_idle(World& world, Machine& machine, Duration length);

}  // namespace strewfs::simulation
