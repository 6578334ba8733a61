#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "jobs/site.h"

namespace strewfs {

struct GcReport {
  std::uint64_t dead_stripes = 0;
  std::uint64_t compacted_stripes = 0;
  std::uint64_t defragmented_files = 0;
  std::uint64_t moved_bytes = 0;
  std::uint64_t orphans = 0;
  std::uint64_t removed_objects = 0;
  std::uint64_t freed_bytes = 0;    // this and the next: as stored, on all backends together
  std::uint64_t waiting_bytes = 0;  // for their grace to end, or their backend to return
  std::vector<std::string> notes;   // what was left undone, and why
};

// Reclaims all that is worth it: dead and sparse stripes, orphans and the log's history. What is
// condemned goes once it is `grace` old.
GcReport collect_garbage(const Worksite& site, Duration grace);
// What that would do.
GcReport forecast_garbage(const Site& site, Duration grace);

// The steps that a mount takes by itself.

// Condemns dead stripes, and compacts only where that pays well. Leaves alone the files that
// changed less than `rest` ago, and returns whether that put any work off.
bool tidy(const Worksite& site, Duration rest);
// False if the view is incomplete.
bool condemn_orphans(const Worksite& site, GcReport& report);

}  // namespace strewfs
