#pragma once

#include <string>
#include <vector>

#include "tests/simulation/world.h"

// The owner edits the config once, and then runs the command until it succeeds. All else goes on
// meanwhile.
namespace strewfs::simulation {

class Simulation;

struct MemberChange {
  BackendChange::Kind kind{};
  std::vector<std::string> names;  // of the backends that are still to be done
  bool may_cost_quorum = false;    // the members that stay are too few for one
};

// Edits the config, if the volume can take some change.
void begin_member_change(Simulation& run);
// Runs the command once.
void try_member_change(Simulation& run, Machine& machine);
// For an idle machine, with no provider away but those that the config has left out.
Failure recover_without_leavers(Simulation& run, Machine& machine);
// Insists on it. The places that were left are gone afterwards.
void finish_member_change(Simulation& run, Machine& writer);

}  // namespace strewfs::simulation
