#pragma once

#include <vector>

#include "config/config.h"
#include "volume/commit.h"

// A config names backends, and may rename or reorder them at any time. The volume's policies hold
// member ids instead.
namespace strewfs {

// With each member that has been replaced giving way to its successor.
std::vector<MemberId> follow_successors(std::vector<MemberId> members, const Roster& roster);
PolicySet follow_successors(PolicySet policies, const Roster& roster);

// `wanted`, with members for the names of `config` and a member for each convergent share. Slots
// stay as `recorded` has them, and free ones are dealt in the config's order. Throws kUsage if a
// name is no member's, or if a member would have to change its slot and not `allow_weaker`.
PolicySet bind_policies(PolicySet wanted, const PolicySet& recorded, const Config& config,
                        const Roster& roster, bool allow_weaker);

}  // namespace strewfs
