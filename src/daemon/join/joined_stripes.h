#pragma once

// The stripes of a join.
//
// Either side may have encoded a stripe anew or freed it, and its removals may arrive at any time.
// So the catalogs decide which stripes are *doomed*, and a listing only how to save one that the
// result needs:
//
//   1. a file follows the side that has moved the same bytes elsewhere;
//   2. a stripe that still reads is copied under its number;
//   3. one whose shares may only be late stays listed as it is;
//   4. any other is *gone*. The files that lie in it are named incomplete. For snapshots, which
//      cannot change, it stays listed with no share, so that they give EIO and scrub names them.
//
// A stripe that is not doomed is listed whether or not its shares have arrived.

#include <map>
#include <optional>
#include <set>

#include "daemon/join/joining.h"
#include "jobs/history/stripe_set.h"
#include "jobs/share_listing.h"
#include "jobs/stripe_store.h"

namespace strewfs {

class JoinedStripes {
 public:
  // Lists in the result all that are not doomed.
  JoinedStripes(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                const Joining& joining);

  // False if it is doomed, and its shares have gone.
  bool has(StripeNumber number);
  // Whether a side has condemned the object.
  bool is_condemned(const ObjectName& name) const { return condemned_.contains(name); }

  // Step 1, for a tree with the inode numbers of the sides. Returns the stripes that it then needs.
  StripeSet follow_moves(Draft& tree) const;
  // Those of the tree that have bytes in a stripe that is gone.
  std::set<InodeId> find_incomplete(const CatalogView& tree, const StripeSet& needed);
  // The other steps. It then joins the tables that go with the stripes: the chunks, and the
  // condemned objects. Throws kUnavailable if the backends fail during a copy.
  void keep(const StripeSet& needed, const PolicySet& policies);

 private:
  struct Doomed {
    StripeRecord record;
    bool may_be_late = false;  // if its shares are missing
  };

  void list_own(StripeNumber number, const StripeRecord& record);
  void list_unless_condemned(StripeNumber number, const StripeRecord& record);
  StripeRecord choose(StripeNumber number, const StripeRecord& ours,
                      const StripeRecord& theirs) const;
  enum class Away : bool { kLacksIt, kHasIt };
  bool can_read(const Stripe& stripe, Away away);
  std::vector<Extent> find_moved(const CatalogView& tree, const Extent& extent,
                                 const CatalogView& side) const;
  StripeRecord save(StripeNumber number, StripeRecord record, const PolicySet& policies);
  void join_chunks();
  void join_condemned();

  Metadata& metadata_;
  StripeStore& stripes_;
  const Progress& progress_;
  const Joining& joining_;
  NameSet condemned_;
  std::map<StripeNumber, Doomed> doomed_;
  std::optional<NameSet> on_hand_;  // listed when first needed
};

}  // namespace strewfs
