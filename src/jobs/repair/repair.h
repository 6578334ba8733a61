#pragma once

#include <cstdint>

#include "jobs/scrub/scrub.h"

namespace strewfs {

struct RepairReport {
  std::uint64_t rebuilt_shares = 0;
  std::uint64_t reencoded_stripes = 0;
  std::uint64_t salvaged_bytes = 0;  // moved out of stripes that are partly lost
  std::uint64_t markers = 0;
  std::uint64_t metadata_copies = 0;
  ScrubReport left;  // what is still wrong
};

// Scrubs, and mends all that the backends which are online allow.
RepairReport repair(const Worksite& site, const CheckOptions& options);

// Keeps new writes from being matched with chunks that may be lost, to damage or with members that
// have left. Only the writer may call it. It asks no backend.
void forget_lost_chunks(Vfs& vfs, const Damage& damage, const Membership& membership);

// What a mount does by itself: mends the damage that reads have met, and makes regular the stripes
// that can be. It asks the backends of no other stripe.
void mend_known_flaws(const Worksite& site);

}  // namespace strewfs
