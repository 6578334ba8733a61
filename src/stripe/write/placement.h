#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "pool/member.h"
#include "stripe/format/stripe.h"
#include "stripe/write/space_plan.h"

// Where a stripe may go. A policy's members form *lanes*, and a stripe has at most one share in
// each. A lane is a provider. Only where the providers are too few for any shape of the policy is
// one split into several lanes, which the reports then say.
//
//   PlacementPlan  which lanes can take a share now, and which shapes that leaves
//   SpacePlan      which of those shapes and lanes make the most of the space
//   Placer         makes the choice for one stripe, and claims the space
namespace strewfs {

// The members that failed to take a stripe, by name, and how.
using Refusals = std::map<std::string, Error>;

using BytesByMember = std::map<const Member*, std::uint64_t>;

// The space reserve, with the headroom beside it, is kept for commits. Only gc may use it.
enum class Reserve : bool { kKeep, kUse };

// What the members that are online now can do for a policy. One that refuses writes counts as away.
struct PlacementPlan : Shapes {
  struct Candidate {
    Member* member = nullptr;
    std::size_t lane = 0;  // under a convergent scheme, the number of its share
    bool is_slow = false;
  };

  PlacementPlan(const Members& members, const StripeSpec& spec, const Refusals& refusals = {},
                Reserve reserve = Reserve::kKeep);

  // One for each candidate. `taken` is space that is spoken for, though not claimed yet.
  std::vector<Bin> bins(const Members& members, const BytesByMember& taken = {}) const;
  // The lanes that have a candidate which is not slow.
  std::size_t quick_lanes() const;

  std::optional<Error> obstacle;      // why no stripe can be stored; then the rest means nothing
  bool is_degraded = false;           // members are away, so a stripe will have to be made anew
  bool lacks_full_members = false;    // it is narrower, because some have refused for lack of space
  std::vector<Candidate> candidates;  // those that may be given a share, in the policy's order
};

// The written bytes that still fit under `spec`, as far as the members have said.
std::uint64_t storable_bytes(const Members& members, const StripeSpec& spec);

// How well the shares of a stripe are kept apart.
struct Dispersal {
  int losses_survived = 0;  // of whole providers
  bool is_crowded = false;  // some provider has several

  bool is_better_than(const Dispersal& other) const {
    return losses_survived > other.losses_survived || (other.is_crowded && !is_crowded);
  }
};

// These two take no account of who is online.
Dispersal dispersal_of(const Members& members, const Stripe& stripe);
// Of the stripes that `spec` gives.
Dispersal dispersal_of(const Members& members, const StripeSpec& spec);

}  // namespace strewfs
