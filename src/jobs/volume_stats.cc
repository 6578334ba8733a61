#include "jobs/volume_stats.h"

#include <algorithm>

#include "base/wire.h"
#include "jobs/condemned.h"
#include "jobs/members/membership.h"
#include "jobs/rewrite.h"
#include "jobs/usage.h"

namespace strewfs {
namespace {

VolumeStats::Spread spread_of(const Stripe& stripe, std::uint64_t bad_shares) {
  VolumeStats::Spread spread{.shares_to_read = stripe.coding.shares_to_read()};
  for (std::size_t share = 0; share < stripe.shares.size(); ++share) {
    const bool is_bad = (bad_shares >> share & 1) != 0;
    (is_bad ? spread.damaged : spread.good).push_back(stripe.shares[share].member);
  }
  std::ranges::sort(spread.good);
  std::ranges::sort(spread.damaged);
  return spread;
}

// Visits every listed stripe of the stand-in. False if there is none, or its figures are outdated.
bool walk_stored_usage(Metadata& metadata, const auto& visit) {
  const std::shared_ptr<const CatalogView> catalog = metadata.catalog().stand_in();
  if (!catalog) return false;
  const std::optional<StoredUsage> usage = StoredUsage::find(*catalog, metadata.head().last_change);
  if (!usage) return false;
  const StripeSet held = held_stripes(*catalog);
  const StripeSet in_snapshots = stripes_in_snapshots(*catalog);
  catalog->for_each(make_key(Table::kStripe), [&](const Record& record) {
    const ListedStripe listed{StripeNumber{key_number(record.key, 0)},
                              from_wire<StripeRecord>(record.content())};
    visit(listed, Usage{.live_bytes = usage->live_bytes(listed),
                        .is_held = held.contains(listed.number),
                        .is_in_snapshot = in_snapshots.contains(listed.number)});
  });
  return true;
}

}  // namespace

int VolumeStats::spare_backends(const Members& members) const {
  const auto add_online = [&](const std::vector<MemberId>& ids,
                              std::vector<std::uint64_t>& providers) {
    for (const MemberId id : ids) {
      const Member* member = find_member(members, id);
      if (member != nullptr && member->online()) providers.push_back(member->provider());
    }
  };
  int fewest = lost_stripes > 0 ? -1 : kMaxShares;
  for (const Spread& spread : spreads) {
    std::vector<std::uint64_t> providers;
    add_online(spread.good, providers);
    const int spare = losses_survived(providers, spread.shares_to_read);
    add_online(spread.damaged, providers);
    const int spare_with_damaged = static_cast<int>(providers.size()) - spread.shares_to_read;
    // Damaged shares may each lack other rows, and so still be enough together.
    fewest = std::min(fewest, std::max(spare, std::min(spare_with_damaged, 0)));
  }
  return fewest;
}

VolumeStats collect_stats(Metadata& metadata, const Damage& damage) {
  VolumeStats stats{.dead_space = DeadSpace(metadata)};
  // A stripe lacks nothing while the old place of a replaced member still gives its share.
  Membership at_hand = metadata.head().membership;
  for (const Membership::Former& former : at_hand.former) {
    if (!former.is_cleared && !is_missed(former, metadata.members())) {
      at_hand.members.push_back(former.record);
    }
  }
  const Commit head = metadata.head();
  const Damage::Findings findings = damage.findings();
  const auto count = [&](const ListedStripe& listed, const Usage& usage) {
    const Stripe& stripe = listed.record.stripe;
    stats.unique_bytes += usage.live_bytes;
    std::uint64_t& held_bytes = usage.is_in_snapshot ? stats.snapshot_bytes : stats.history_bytes;
    (usage.is_held ? held_bytes : stats.dead_bytes) += stripe.size_bytes - usage.live_bytes;
    const bool is_under_old_key = stripe.key_number < head.key_in_force;
    if (!usage.is_needed()) {
      stats.dead_space.add(listed.number, stripe.size_bytes);
      if (is_under_old_key) stats.old_key_waste_bytes += bytes_of(objects_of(stripe));
      return;
    }
    if (is_under_old_key) {
      ++stats.old_key_stripes;
      stats.old_key_bytes += stripe.size_bytes;
    }

    const auto found = findings.find(stripe.id);
    const Damage::Finding finding =
        found != findings.end() ? found->second.as_of(revisions_of(stripe)) : Damage::Finding();
    ++stats.stripes;
    if (!is_regular(listed.record, at_hand)) ++stats.irregular_stripes;
    if (finding.bad_shares != 0 && damage.is_late(stripe.id)) {
      ++stats.late_stripes;
      // Unlike a damaged share, one that is not here has no rows to offer.
      VolumeStats::Spread spread = spread_of(stripe, finding.bad_shares);
      spread.damaged.clear();
      stats.spreads.insert(std::move(spread));
      return;
    }
    if (finding.bad_shares != 0 || stripe.is_gone()) ++stats.damaged_stripes;
    if (finding.lost || stripe.is_gone()) ++stats.lost_stripes;
    stats.spreads.insert(spread_of(stripe, finding.bad_shares));
  };
  if (!walk_stored_usage(metadata, count)) {
    const Progress unheard = [](const std::string&) {};
    walk_usage(metadata, unheard, "counting", count);
  }
  walk_table(metadata.catalog(), Table::kCondemned, [&](const Record& record) {
    for (const CondemnedObject& object : from_wire<Condemned>(record.content()).objects) {
      stats.condemned_bytes += object.size_bytes;
      // The name does not show its key, but no epoch after the rotation's used an older one.
      if (head.key_in_force != Keyring::kFirst &&
          epoch_of_share(object.name) <= head.key_since.epoch) {
        stats.old_key_waste_bytes += object.size_bytes;
      }
    }
  });
  return stats;
}

}  // namespace strewfs
