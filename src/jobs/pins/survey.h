#pragma once

#include <functional>
#include <map>
#include <vector>

#include "jobs/pins/coverage.h"
#include "jobs/progress.h"
#include "meta/catalog_store.h"

// Finding which bytes the pins need. Going down from the pins gives the stripes, cheaply. Going up
// from one stripe's extents gives its ranges, and misses no file that moves about meanwhile.
namespace strewfs {

// What pinned files need of one stripe.
struct StripeNeed {
  std::uint64_t extents = 0;
  std::uint64_t size_bytes = 0;  // shared bytes count for each extent
  std::uint64_t digest = 0;      // of the ranges, in whatever order they were added

  void add(Range range);
  bool operator==(const StripeNeed&) const = default;
};
using StripeNeeds = std::map<StripeNumber, StripeNeed>;

struct PinSurvey {
  StripeNeeds stripes;
  std::vector<std::uint64_t> pin_bytes;  // for each pin
  std::uint64_t size_bytes = 0;          // of them all
};

// Is shown a file's inode with some of its extents, as they were at one moment.
using PinnedFileSink = std::function<void(InodeId, const Inode&, const std::vector<Extent>&)>;

// Walks the pinned trees while files go on changing. The catalog must be loaded.
PinSurvey survey_pins(const CatalogStore& catalog, const std::vector<Pin>& pins, Clock& clock,
                      const Progress& progress, const PinnedFileSink& sink = nullptr);

// Sorts ranges, and joins those that touch.
void join_ranges(std::vector<Range>& ranges);

struct NeededRanges {
  StripeNeed need;
  std::vector<Range> ranges;  // joined
};
NeededRanges needed_in(const CatalogStore& catalog, PinCoverage& coverage, StripeNumber stripe);

}  // namespace strewfs
