#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "jobs/history/holds.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/walk.h"

namespace strewfs {

// How files and snapshots use one stripe.
struct Usage {
  std::uint64_t live_bytes = 0;  // that the extents of files keep alive, each counted once
  bool is_shared = false;        // some byte belongs to two of them
  bool is_held = false;          // by a snapshot or a point of history
  bool is_in_snapshot = false;   // and so until somebody deletes that; `walk_usage` alone says it

  bool is_needed() const { return is_held || live_bytes > 0; }
};

Usage usage_of(const CatalogStore& catalog, StripeNumber stripe, const StripeSet& held);

// Visits every listed stripe, as `walk_stripes` does. Reports `activity` as its progress.
void walk_usage(Metadata& metadata, const Progress& progress, std::string_view activity,
                const std::function<void(const ListedStripe&, const Usage&)>& visit);

// How many bytes of each stripe the files use, which otherwise takes a walk over all extents.
//
// A writer stores these figures in a commit of their own as it closes, and they name that commit.
// So any later change outdates them, whoever makes it, and a reader then walks the extents after
// all. They serve reports alone: gc never goes by them.
class StoredUsage {
 public:
  // Nothing unless `catalog` has figures that are true of the commit `last_change`.
  static std::optional<StoredUsage> find(const CatalogView& catalog, CommitId last_change);

  // The figures of a writer that has committed everything and takes no more changes. It measures
  // only the stripes that it has `touched` since the commit `began_at`, if it knows which and found
  // figures then. Nothing if they would take too long, or too much room.
  static std::optional<StoredUsage> measure(Metadata& metadata, CommitId began_at,
                                            const std::optional<std::set<StripeNumber>>& touched);

  std::uint64_t live_bytes(const ListedStripe& stripe) const;
  // The record for the commit `id` to carry.
  Record record_for(CommitId id) const;

 private:
  std::map<StripeNumber, std::uint64_t> live_bytes_;  // of the stripes that are not used whole
};

}  // namespace strewfs
