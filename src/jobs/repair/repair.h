#pragma once

#include <cstdint>

#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/scrub/scrub.h"
#include "jobs/stripe_store.h"

// Gives the volume its redundancy back: first the markers, then the log, then each stripe. A stripe
// is checked, given a *remedy*, and mended before the next ones are checked. So a repair needs no
// list of all that is damaged, and one that is cut short has done some good.
namespace strewfs {

struct RepairReport {
  std::uint64_t rebuilt_shares = 0;
  std::uint64_t reencoded_stripes = 0;
  std::uint64_t salvaged_bytes = 0;  // moved out of stripes that are partly lost
  std::uint64_t markers = 0;
  std::uint64_t metadata_copies = 0;
  ScrubReport left;  // what is still wrong
};

// Scrubs, and counts the remedies that `repair` would apply. `left` is all that is wrong now. A
// backend that is offline for lack of a marker gets none, though `repair` brings it back first.
RepairReport plan_repair(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                         const CheckOptions& options);
// Scrubs, and mends all that the backends which are online allow.
RepairReport repair(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                    const CheckOptions& options);

// Keeps new writes from being matched with chunks that may be lost, to damage or with members that
// have left.  It asks no backend.
void forget_lost_chunks(MetadataWriter& metadata, const Damage& damage);

// What a mount does by itself: mends the damage that reads have met, and makes regular the stripes
// that can be. It asks the backends of no other stripe.
void mend_known_flaws(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress);

}  // namespace strewfs
