#pragma once

#include <vector>

#include "stripe/read/share_scan.h"

// What scrub and repair do to one stored stripe. Both block, read as a ShareScan does, and go to
// the backends past every cache.
namespace strewfs {

struct StripeHealth {
  std::vector<ShareHealth> shares;
  // The written bytes of the rows that have too few good cells now, in order.
  std::vector<Range> unreadable;
  // Whether some row would lack cells even if every unreachable share were good.
  bool lost = false;

  bool readable() const { return unreadable.empty(); }
  // Whether every share is good.
  bool whole() const;
};

// Verifies every cell. What is wrong with the backends is in the result, and is not thrown.
StripeHealth check_stripe(const StoreOptions& options, const Stripe& stripe);

// Where a rebuilt share goes: to the member that had it, or to one that was never sent any other
// share of this stripe. Only the record's present shares can be checked here.
struct ShareTarget {
  int share = 0;
  Member* member = nullptr;
};

// Makes the very same shares again from the good cells of all shares, their own included, and
// stores them under new names. Returns the record that names them; the old objects stay. Throws
// kCorrupt or kUnavailable if a row has too few good cells, and whatever a put fails with.
Stripe rebuild_shares(const StoreOptions& options, const Stripe& stripe,
                      const std::vector<ShareTarget>& targets, Epoch epoch);

}  // namespace strewfs
