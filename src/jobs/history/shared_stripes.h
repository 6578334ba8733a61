#pragma once

#include <memory>
#include <optional>
#include <set>

#include "jobs/history/divergence.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/share_listing.h"
#include "jobs/stripe_store.h"
#include "jobs/walk.h"

// The stripes from before a fork. Either side may have encoded one anew, or freed it, and removed
// shares that the other still counts on. Those removals may arrive at any time, so the catalogs
// decide what is freed, and the listing only how to save it:
//
//   1. While its shares read, it is copied, and keeps its number.
//   2. Else a file whose bytes the other side has only moved follows them, arrived or not.
//   3. If that side may also have written to the file, the fork's tree gets a version of it that is
//      filled up with those bytes, and marked as uncertain.
//
// A file is never pointed at bytes that may differ from its own.
namespace strewfs {

class SharedStripes {
 public:
  // `theirs` is the catalog of `fork`, and `objects` lists the log and the runs.
  SharedStripes(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                const Commit& fork, Catalog& theirs, const Listing& objects);

  const Divergence& divergence_of_fork() const { return fork_.divergence; }

  // A snapshot's stripes are looked up in the volume, so one record must serve both sides.
  void follow_encodings();
  // Saves what the volume has in stripes that the fork has freed. False if its files or snapshots
  // are left with one that cannot be read.
  bool mend_volume();
  // The same the other way round, for the fork's own tree or that of one of its snapshots.
  void mend_tree(Catalog& tree);

 private:
  struct History {
    Commit tip;
    Divergence divergence;
    std::unique_ptr<Catalog> base;  // the inodes and extents of `divergence.base`, once needed
  };

  void list_shares_on_hand();
  bool has_share(const Stripe& stripe, int share) const;
  int count_missing(const Stripe& stripe) const;
  bool can_read(const Stripe& stripe) const;

  bool takes_longer(const ListedStripe& theirs);
  bool takes_theirs(const ListedStripe& theirs, const ListedStripe& ours);
  bool is_shared(const Stripe& stripe) const;
  bool has_freed(const History& history, bool lists_it, const ListedStripe& stripe) const;
  bool copy(const ListedStripe& stripe);

  void read_base(History& history);
  void follow_moves(StripeNumber number, std::set<InodeId>& doubtful);
  void note_missing(const Stripe& stripe);

  MetadataWriter& metadata_;
  StripeStore& stripes_;
  const Progress& progress_;
  Catalog& theirs_;
  History volume_;
  History fork_;
  NameSet on_hand_;
  Membership away_;  // their shares count as on hand
};

}  // namespace strewfs
