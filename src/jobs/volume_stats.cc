#include "jobs/volume_stats.h"

#include <algorithm>

#include "base/wire.h"
#include "jobs/condemned.h"
#include "jobs/members/membership.h"
#include "jobs/rewrite.h"
#include "jobs/usage.h"

namespace strewfs {
namespace {

Census::Spread spread_of(const Stripe& stripe, std::uint64_t bad_shares) {
  Census::Spread spread{.shares_to_read = stripe.coding.shares_to_read()};
  for (std::size_t share = 0; share < stripe.shares.size(); ++share) {
    const bool is_bad = (bad_shares >> share & 1) != 0;
    (is_bad ? spread.damaged : spread.good).push_back(stripe.shares[share].member);
  }
  std::ranges::sort(spread.good);
  std::ranges::sort(spread.damaged);
  return spread;
}

}  // namespace

int Census::spare_backends(const Members& members) const {
  const auto count_online = [&](const std::vector<MemberId>& ids) {
    return static_cast<int>(std::ranges::count_if(ids, [&](MemberId id) {
      const Member* member = find_member(members, id);
      return member != nullptr && member->online();
    }));
  };
  int fewest = lost_stripes > 0 ? -1 : kMaxShares;
  for (const Spread& spread : spreads) {
    const int spare = count_online(spread.good) - spread.shares_to_read;
    // Damaged shares may each lack other rows, and so still be enough together.
    fewest = std::min(fewest, std::max(spare, std::min(spare + count_online(spread.damaged), 0)));
  }
  return fewest;
}

Census take_census(const Site& site) {
  Census census;
  // A stripe lacks nothing while the old place of a replaced member still gives its share.
  Roster at_hand = site.head().roster;
  for (const Roster::Former& former : at_hand.former) {
    if (!former.is_cleared && !is_missed(former, site.store.members)) {
      at_hand.seats.push_back(former.seat);
    }
  }
  const Damage::Findings findings = site.damage.findings();
  walk_usage(site, "counting", [&](const ListedStripe& listed, const Usage& usage) {
    const Stripe& stripe = listed.row.stripe;
    census.unique_bytes += usage.live_bytes;
    (usage.is_held ? census.snapshot_bytes : census.dead_bytes) +=
        stripe.size_bytes - usage.live_bytes;
    if (!usage.is_needed()) return;
    const auto found = findings.find(stripe.id);
    const Damage::Finding finding = found != findings.end() ? found->second : Damage::Finding();
    ++census.stripes;
    if (!is_regular(listed.row, at_hand)) ++census.irregular_stripes;
    if (finding.bad_shares != 0 && site.damage.is_late(stripe.id)) {
      ++census.late_stripes;
      // Unlike a damaged share, one that is not here has no rows to offer.
      Census::Spread spread = spread_of(stripe, finding.bad_shares);
      spread.damaged.clear();
      census.spreads.insert(std::move(spread));
      return;
    }
    if (finding.bad_shares != 0) ++census.damaged_stripes;
    if (finding.lost) ++census.lost_stripes;
    census.spreads.insert(spread_of(stripe, finding.bad_shares));
  });
  walk_table(site.vfs, Table::kCondemned, [&](const Record& record) {
    census.condemned_bytes += bytes_of(from_wire<Condemned>(record.content()).objects);
  });
  return census;
}

}  // namespace strewfs
