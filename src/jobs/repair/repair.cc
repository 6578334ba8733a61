#include "jobs/repair/repair.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "jobs/extent_relocator.h"
#include "jobs/history/snapshot_table.h"
#include "jobs/repair/log_repair.h"
#include "jobs/rewrite.h"
#include "pool/backend_health.h"

namespace strewfs {
namespace {

// One that cannot be read though its member answers is as good as lost.
std::vector<ShareTarget> shares_to_rebuild(const Site& site, const CheckedStripe& checked) {
  std::vector<ShareTarget> targets;
  const std::vector<Share>& shares = checked.listed.record.stripe.shares;
  for (int share = 0; share < std::ssize(shares); ++share) {
    Member* member = find_member(site.store.members, shares[share].member);
    const bool is_good = checked.health.shares[share].condition == ShareCondition::kGood;
    if (is_good || member == nullptr || member->health().is_leaving()) continue;
    if (member->online()) targets.push_back({share, member});
  }
  return targets;
}

class Mender {
 public:
  Mender(const Worksite& site, RepairReport& report)
      : site_(site), report_(report), held_(held_stripes(site.vfs.lock().catalog)) {}

  // The policy to make it regular under, if it is not and can be now.
  std::optional<Policy> find_cure(const StripeRecord& record) const {
    if (is_regular(record, site_.replicas().membership())) return std::nullopt;
    Policy policy = policy_to_restore(record, site_.policies);
    return find_obstacle(site_.store.members, policy) ? std::nullopt
                                                      : std::optional(std::move(policy));
  }

  // True if nothing is left of the stripe to worry about. Otherwise `checked` says what is.
  bool mend(CheckedStripe& checked) {
    if (!checked.health.readable()) return checked.health.lost && salvage(checked.listed);
    if (const std::optional<Policy> policy = find_cure(checked.listed.record)) {
      reencode(site_, checked.listed, *policy);
      ++report_.reencoded_stripes;
      return true;
    }
    const std::vector<ShareTarget> targets = shares_to_rebuild(site_, checked);
    if (targets.empty()) return false;
    rebuild(site_, checked.listed, targets);
    report_.rebuilt_shares += targets.size();
    for (const ShareTarget& target : targets) checked.health.shares[target.share] = {};
    return false;
  }

  bool is_needed(StripeNumber number) const {
    return held_.contains(number) || !site_.vfs.lock().catalog.extents_in(number, 1).empty();
  }

 private:
  // No share can be made whole again, but what can still be read can have its parity back.
  bool salvage(const ListedStripe& stripe) {
    // A backup that is written again must not be matched with what is lost.
    site_.vfs.lock().catalog.erase_chunks_in(stripe.number);
    ExtentRelocator relocator(site_);
    relocator.evacuate(stripe.number);
    relocator.finish();
    report_.salvaged_bytes += relocator.moved_bytes();
    if (is_needed(stripe.number)) return false;
    site_.damage.forget(stripe.record.stripe.id);
    return true;
  }

  const Worksite& site_;
  RepairReport& report_;
  const StripeSet held_;
};

// Bad shares may each lack other rows, but to forget a chunk costs only space.
bool may_lack_rows(const Stripe& stripe, std::uint64_t bad_shares, const Membership& membership) {
  int good = 0;
  for (std::size_t share = 0; share < stripe.shares.size(); ++share) {
    if (membership.contains(stripe.shares[share].member) && (bad_shares >> share & 1) == 0) ++good;
  }
  return good < stripe.coding.shares_to_read();
}

// What cannot be mended must not keep the rest from it. Returns why the step failed.
std::optional<Error> attempt(const std::function<void()>& step) {
  try {
    step();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

}  // namespace

RepairReport repair(const Worksite& site, const CheckOptions& options) {
  RepairReport report;
  Findings findings(site, options);
  const auto try_to = [&](std::string_view action, const std::function<void()>& step) {
    const std::optional<Error> failure = attempt(step);
    if (failure) findings.add_problem(fmt::format("cannot {}: {}", action, failure->what()));
  };
  // Markers first, since nothing is written to a backend without one.
  try_to("mend the markers", [&] { report.markers = repair_markers(site); });
  site.commit();
  try_to("mend the log", [&] { report.metadata_copies = repair_log(site, options.quick); });

  Mender mender(site, report);
  const std::uint64_t skipped =
      check_stripes(site, options, "checking and mending shares", [&](CheckedStripe& checked) {
        site.progress(fmt::format("mending: {} rebuilt", count_of(report.rebuilt_shares, "share")));
        bool is_gone = false;
        try_to("mend a stripe", [&] { is_gone = mender.mend(checked); });
        is_gone ? findings.add_good(checked.listed) : findings.add(checked);
      });
  site.commit();
  report.left = findings.finish(skipped);
  return report;
}

void forget_lost_chunks(Vfs& vfs, const Damage& damage, const Membership& membership) {
  const Damage::Findings findings = damage.findings();
  if (findings.empty() && std::ranges::all_of(membership.former, &Membership::Former::is_cleared))
    return;
  walk_stripes(vfs, [&](const ListedStripe& listed) {
    const auto found = findings.find(listed.record.stripe.id);
    const std::uint64_t bad_shares = found == findings.end() ? 0 : found->second.bad_shares;
    if (!may_lack_rows(listed.record.stripe, bad_shares, membership)) return;
    vfs.lock().catalog.erase_chunks_in(listed.number);
  });
}

void mend_known_flaws(const Worksite& site) {
  RepairReport report;
  Mender mender(site, report);
  Damage::Findings unmatched = site.damage.findings();
  std::optional<Error> failure;
  walk_stripes(site.vfs, [&](const ListedStripe& stripe) {
    site.progress("mending");
    const auto known = unmatched.extract(stripe.record.stripe.id);
    const bool met_by_read = known && known.mapped().met_by_read;
    const bool is_lost = known && known.mapped().lost;
    if (!met_by_read && (is_lost || !mender.find_cure(stripe.record))) return;
    if (!mender.is_needed(stripe.number)) return;
    std::optional<Error> failed = attempt([&] {
      CheckedStripe checked{stripe, check_stripe(site.store, stripe.record.stripe)};
      if (mender.mend(checked)) return;
      // What a missing backend keeps from being mended is looked into again when it returns.
      const auto unreachable = std::ranges::count(
          checked.health.shares, ShareCondition::kUnreachable, &ShareHealth::condition);
      if (unreachable == 0 || checked.health.lost) note_health(site, checked);
    });
    if (failed) failure = std::move(failed);
  });
  for (const auto& [id, finding] : unmatched) site.damage.forget(id);
  if (report.rebuilt_shares + report.reencoded_stripes > 0) {
    site.commit();
    log::info("rebuilt {} and made {} regular", count_of(report.rebuilt_shares, "share"),
              count_of(report.reencoded_stripes, "stripe"));
  }
  if (failure) throw Error(*failure);
}

}  // namespace strewfs
