#pragma once

#include "jobs/history/shared_stripes.h"
#include "jobs/history/snapshot_table.h"

namespace strewfs {

// The snapshots and points of two histories, of which one is about to be absorbed.
//
// The fork's are copied into the volume. A snapshot pins runs from before the fork too, which the
// other side knew nothing of and may have trimmed. Such a run is copied if that deletion has yet to
// arrive. Else the snapshot is rebuilt like a history with a gap, and its name says so.
class ForkSnapshots {
 public:
  // As for SharedStripes.
  ForkSnapshots(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                const Commit& fork, Catalog& theirs, const Listing& objects, SharedStripes& shared);

  // Throws kUnavailable if runs of the fork's have yet to arrive.
  void keep_all();

 private:
  std::vector<Run> gap_of(const Snapshot& snapshot) const;
  void secure_own();
  void mend_own(const Snapshot& snapshot, const std::vector<Run>& gap);
  void adopt(const Snapshot& snapshot);
  std::unique_ptr<Catalog> rebuild(const Snapshot& snapshot, const std::vector<Run>& gap,
                                   bool is_own);
  void keep(Snapshot copy, Catalog& tree);

  MetadataWriter& metadata_;
  StripeStore& stripes_;
  const Progress& progress_;
  const Commit& fork_;
  Catalog& theirs_;
  const Listing& objects_;
  SharedStripes& shared_;
  const Commit head_;
};

}  // namespace strewfs
