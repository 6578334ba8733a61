#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/mutex.h"
#include "pool/member.h"
#include "stripe/format/stripe.h"

namespace strewfs {

// The members that failed to take a stripe, by name, and how.
using Refusals = std::map<std::string, Error>;

// The space reserve, with the headroom beside it, is kept for commits. Only gc may use it.
enum class Reserve : bool { kKeep, kUse };

// What the members that are online now can do for a policy. One that refuses writes counts as away.
struct PlacementPlan {
  PlacementPlan(const Members& members, const StripeSpec& spec, const Refusals& refusals = {},
                Reserve reserve = Reserve::kKeep);

  // Whether `width` candidates have that much space, as far as is known, besides the headroom that
  // is kept for commits.
  std::optional<Error> find_lack_of_space(std::uint64_t share_bytes) const;

  std::optional<Error> obstacle;  // why no stripe can be stored; then the rest means nothing
  Coding coding;                  // narrower than the policy's if members are away
  std::size_t width = 0;          // the shares to store: fewer than the coding's costs parity
  // Those that may be given a share, in the policy's order.
  std::vector<Member*> candidates;
};

// Spreads shares evenly over the members, at most one of a stripe on each. Thread-safe.
class Placer {
 public:
  Placer(const Members& members, Random& random);

  // Each share's member; null for those that are left out. `plan` must have no obstacle.
  std::vector<Member*> place(const StripeSpec& spec, const PlacementPlan& plan,
                             std::uint64_t share_bytes);

 private:
  const Members& members_;
  Random& random_;
  Mutex mutex_;
  // Starts anywhere, or short mounts would all favour the same members.
  std::uint64_t turn_ GUARDED_BY(mutex_);
  std::map<const Member*, std::uint64_t> placed_bytes_ GUARDED_BY(mutex_);
};

}  // namespace strewfs
