#pragma once

#include "tests/simulation/simulation.h"

// Holds `status` against what the network and the oracle know (invariant 13).
//
// A daemon cannot report what it has not met. So the truth that counts is what its Line has been
// told, and what a look at the backends would show if it has just taken one.
namespace strewfs::simulation {

enum class Look : std::uint8_t { kNone, kAtBackends };

// Checks that the status of a running machine, which is in no call, neither flatters nor cries
// wolf.
Status check_status(Simulation& run, Machine& machine, Look look);

// For the writer that `settle` gave, on a volume with no lasting damage. Gives the background jobs
// time, and checks that no problem is left that they should have mended.
void check_status_clears(Simulation& run, Machine& writer);

// The stripes that the machine's files refer to.
std::vector<Stripe> stripes_in_use(Machine& machine);

}  // namespace strewfs::simulation
