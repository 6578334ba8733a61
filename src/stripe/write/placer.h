#pragma once

#include <memory>
#include <vector>

#include "pool/space_account.h"
#include "stripe/write/placement.h"

namespace strewfs {

// One stripe's shape and place.
struct Placement {
  Coding coding;
  // Each share's member, and the space that it will take there; null for a share that is left out.
  std::vector<Member*> members;
  std::vector<std::unique_ptr<SpaceAccount::Claim>> claims;
};

// Chooses for each stripe by the members' room, then by their speed, and otherwise spreads shares
// evenly. For one thread at a time.
class Placer {
 public:
  Placer(const Members& members, Random& random);

  // `plan` must have no obstacle.
  Placement place(const StripeSpec& spec, PlacementPlan plan, std::uint64_t written_bytes);

 private:
  SpacePlan::Choice choose(const PlacementPlan& plan, std::uint64_t written_bytes);

  const Members& members_;
  Random& random_;
  std::uint64_t turn_;  // starts anywhere, or short mounts would all favour the same members
  BytesByMember placed_bytes_;
};

}  // namespace strewfs
