#pragma once

#include <optional>
#include <vector>

#include "jobs/metadata.h"
#include "jobs/stripe_store.h"
#include "jobs/walk.h"
#include "stripe/rebuild.h"

// Rewrites a stripe and keeps its number, so that files and snapshots follow without a change. The
// catalog changes only once the new shares are stored; the caller commits. What is replaced is
// condemned.
namespace strewfs {

// Whether it was stored with no backend away, and has each share on a member of `membership`.
bool is_regular(const StripeRecord& record, const Membership& membership);

// What to encode a stripe anew under: its policy as that is today, unless that is gone or protects
// less than the stripe was promised.
Policy policy_to_restore(const StripeRecord& record, const PolicySet& policies);

// Why the backends that are online cannot take a regular stripe of `policy`; nothing if they can.
std::optional<Error> find_obstacle(const Members& members, const Policy& policy);

// Whether `policy` would give a provider several shares of a stripe, as none of `policies` does. A
// shape that dates from when there were more providers can.
bool would_crowd(const Members& members, const Policy& policy, const PolicySet& policies);

// For a stripe that is stored but not listed: condemns it and throws kUnavailable unless it is
// regular.
void require_regular(MetadataWriter& metadata, const StripeRecord& record);

// Stores the same bytes under a new id, as well as the backends allow now. The caller lists it.
StripeRecord copy_stripe(StripeStore& stripes, const Stripe& stripe, const Policy& policy);

// Stores the same bytes under a new id, as a regular stripe of `policy`. Throws kUnavailable or
// kFull rather than settle for less, and kCorrupt if some of the bytes are lost.
void reencode(MetadataWriter& metadata, StripeStore& stripes, const ListedStripe& stripe,
              const Policy& policy);

// Makes the very same shares again under new names; see ShareTarget for where they may go.
void rebuild(MetadataWriter& metadata, StripeStore& stripes, const ListedStripe& stripe,
             const std::vector<ShareTarget>& targets);

}  // namespace strewfs
