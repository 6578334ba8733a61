#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "jobs/history/snapshot_table.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/walk.h"

namespace strewfs {

// How files and snapshots use one stripe.
struct Usage {
  std::vector<Extent> extents;   // of files; snapshots have their own
  std::uint64_t live_bytes = 0;  // that those keep alive, each counted once
  bool is_shared = false;        // some byte belongs to two of them
  // It has too many extents to look at in one view. `extents` has only some of them, and the stripe
  // counts as wholly live and shared, which wastes little for each.
  bool is_crowded = false;
  bool is_held = false;  // by a snapshot

  bool is_needed() const { return is_held || !extents.empty(); }
};

Usage usage_of(const CatalogView& catalog, StripeNumber stripe, const StripeSet& held);

// Visits every listed stripe, as `walk_stripes` does. Reports `activity` as its progress.
void walk_usage(Metadata& metadata, const Progress& progress, std::string_view activity,
                const std::function<void(const ListedStripe&, const Usage&)>& visit);

}  // namespace strewfs
