#include "jobs/repair/repair.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "jobs/extent_relocator.h"
#include "jobs/gc/bases.h"
#include "jobs/history/holds.h"
#include "jobs/history/snapshot_table.h"
#include "jobs/repair/log_repair.h"
#include "jobs/rewrite.h"
#include "jobs/usage.h"
#include "pool/backend_health.h"

namespace strewfs {
namespace {

// One that cannot be read though its member answers is as good as lost.
std::vector<ShareTarget> shares_to_rebuild(Metadata& metadata, const CheckedStripe& checked) {
  std::vector<ShareTarget> targets;
  const std::vector<Share>& shares = checked.listed.record.stripe.shares;
  for (int share = 0; share < std::ssize(shares); ++share) {
    Member* member = find_member(metadata.members(), shares[share].member);
    const bool is_good = checked.health.shares[share].condition == ShareCondition::kGood;
    if (is_good || member == nullptr || member->health().is_leaving()) continue;
    if (member->online()) targets.push_back({share, member});
  }
  return targets;
}

// The policy to make a stripe regular under, if it is not and can be now.
std::optional<Policy> find_cure(Metadata& metadata, const StripeRecord& record) {
  if (is_regular(record, metadata.replicas().membership())) return std::nullopt;
  Policy policy = policy_to_restore(record, metadata.policies());
  if (find_obstacle(metadata.members(), policy) ||
      would_crowd(metadata.members(), policy, metadata.policies())) {
    return std::nullopt;
  }
  return policy;
}

// What can be done for one stripe now: at most one of these.
struct Remedy {
  bool salvages = false;  // some rows are lost, so the others are moved out
  std::optional<Policy> reencoding;
  std::vector<ShareTarget> rebuilding;
};

Remedy plan_remedy(Metadata& metadata, const CheckedStripe& checked) {
  if (!checked.health.readable()) return {.salvages = checked.health.lost};
  if (auto cure = find_cure(metadata, checked.listed.record))
    return {.reencoding = std::move(cure)};
  return {.rebuilding = shares_to_rebuild(metadata, checked)};
}

std::uint64_t readable_bytes(const CatalogStore& catalog, const CheckedStripe& checked) {
  std::uint64_t sum = 0;
  walk_extents_in(catalog, checked.listed.number, [&](const std::vector<Extent>& batch) {
    for (const Extent& extent : batch) {
      sum += extent.stored().size;
      for (const Range lost : checked.health.unreadable)
        sum -= extent.stored().intersect(lost).size;
    }
  });
  return sum;
}

class Mender {
 public:
  Mender(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
         RepairReport& report)
      : metadata_(metadata),
        stripes_(stripes),
        progress_(progress),
        report_(report),
        held_(held_stripes(*metadata.view())) {}

  // True if nothing is left of the stripe to worry about. Otherwise `checked` says what is.
  bool mend(CheckedStripe& checked) {
    const auto [salvages, policy, targets] = plan_remedy(metadata_, checked);
    if (salvages) return salvage(checked.listed);
    if (policy) {
      reencode(metadata_, stripes_, checked.listed, *policy);
      ++report_.reencoded_stripes;
      return true;
    }
    if (targets.empty()) return false;
    rebuild(metadata_, stripes_, checked.listed, targets);
    report_.rebuilt_shares += targets.size();
    for (const ShareTarget& target : targets) checked.health.shares[target.share] = {};
    return false;
  }

  bool is_needed(StripeNumber number) const {
    return held_.contains(number) || !metadata_.view()->extents_in(number, 1).empty();
  }

 private:
  // No share can be made whole again, but what can still be read can have its parity back.
  bool salvage(const ListedStripe& stripe) {
    // A backup that is written again must not be matched with what is lost.
    metadata_.begin_job()->erase_chunks_in(stripe.number);
    ExtentRelocator relocator(metadata_, stripes_, progress_);
    relocator.evacuate(stripe.number);
    relocator.finish();
    report_.salvaged_bytes += relocator.moved_bytes();
    if (is_needed(stripe.number)) return false;
    stripes_.damage().forget(stripe.record.stripe.id);
    return true;
  }

  MetadataWriter& metadata_;
  StripeStore& stripes_;
  const Progress& progress_;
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

// Records the bad shares of a stripe that could not be mended, for `status` and for the next try.
void note_for_later(Damage& damage, const CheckedStripe& checked) {
  const Stripe& stripe = checked.listed.record.stripe;
  for (int share = 0; share < std::ssize(stripe.shares); ++share) {
    if (checked.health.shares[share].condition >= ShareCondition::kDamaged &&
        stripe.shares[share].member != MemberId::kNone) {
      damage.note_read(stripe, share);
    }
  }
}

// Hands over the stripes that no file or snapshot needs, but on which another machine's unsent
// changes may rest. They are mended as far as they can be, and their damage is in no report.
void check_held_for_bases(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                          const CheckOptions& options,
                          const std::function<void(CheckedStripe&)>& visit) {
  const std::vector<Machine> holders = base_holders(metadata);
  if (holders.empty() || options.quick || options.sample_percent < 100) return;
  const std::uint64_t oldest = std::ranges::min(holders, {}, &Machine::base).base;
  const Commit head = metadata.head();
  const auto check = [&](const ListedStripe& listed, const Usage& usage) {
    if (usage.is_needed() || dead_since(*metadata.view(), head, listed.number) <= oldest) return;
    CheckedStripe checked{listed, check_stripe(stripes.options(), listed.record.stripe)};
    if (checked.health.readable()) visit(checked);
  };
  walk_usage(metadata, progress, "checking what is held for other machines", check);
}

}  // namespace

RepairReport plan_repair(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                         const CheckOptions& options) {
  RepairReport report;
  const auto count = [&](const CheckedStripe& checked) {
    const Remedy remedy = plan_remedy(metadata, checked);
    if (remedy.salvages) report.salvaged_bytes += readable_bytes(metadata.catalog(), checked);
    if (remedy.reencoding) ++report.reencoded_stripes;
    report.rebuilt_shares += remedy.rebuilding.size();
  };
  report.left = scrub(metadata, stripes, progress, options, count);
  check_held_for_bases(metadata, stripes, progress, options, count);
  report.markers = report.left.bad_markers;
  report.metadata_copies = report.left.bad_metadata_copies;
  return report;
}

RepairReport repair(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                    const CheckOptions& options) {
  RepairReport report;
  Findings findings(metadata, stripes, progress, options);
  const auto try_to = [&](std::string_view action, const std::function<void()>& step) {
    const std::optional<Error> failure = attempt(step);
    if (failure) findings.add_problem(fmt::format("cannot {}: {}", action, failure->what()));
  };
  // Markers first, since nothing is written to a backend without one.
  try_to("mend the volume headers", [&] { report.markers = repair_markers(metadata, progress); });
  metadata.commit();
  try_to("mend the log",
         [&] { report.metadata_copies = repair_log(metadata, progress, options.quick); });

  // Each step of mending reports how far the walk has come.
  std::string walked;
  const Progress walking = [&](const std::string& text) { progress(walked = text); };
  const Progress mending = [&](const std::string& /*step*/) { progress(walked); };
  Mender mender(metadata, stripes, mending, report);
  const std::uint64_t skipped =
      check_stripes(metadata, stripes, walking, options, "checking and mending shares",
                    [&](CheckedStripe& checked) {
                      progress(walked);
                      bool is_gone = false;
                      try_to("mend a data block", [&] { is_gone = mender.mend(checked); });
                      is_gone ? findings.add_good(checked.listed) : findings.add(checked);
                    });
  check_held_for_bases(metadata, stripes, walking, options, [&](CheckedStripe& checked) {
    try_to("mend a data block", [&] { mender.mend(checked); });
  });
  metadata.commit();
  report.left = findings.finish(skipped);
  return report;
}

void forget_lost_chunks(MetadataWriter& metadata, const Damage& damage) {
  const Membership membership = metadata.head().membership;
  const Damage::Findings findings = damage.findings();
  if (findings.empty() && std::ranges::all_of(membership.former, &Membership::Former::is_cleared))
    return;
  walk_stripes(metadata.catalog(), [&](const ListedStripe& listed) {
    const auto found = findings.find(listed.record.stripe.id);
    const std::uint64_t bad_shares = found == findings.end() ? 0 : found->second.bad_shares;
    if (!may_lack_rows(listed.record.stripe, bad_shares, membership)) return;
    metadata.begin_job()->erase_chunks_in(listed.number);
  });
}

void mend_known_flaws(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
  RepairReport report;
  Mender mender(metadata, stripes, progress, report);
  Damage::Findings unmatched = stripes.damage().findings();
  std::optional<Error> failure;
  walk_stripes(metadata.catalog(), [&](const ListedStripe& stripe) {
    progress("mending");
    const auto known = unmatched.extract(stripe.record.stripe.id);
    const bool met_by_read = known && known.mapped().met_by_read;
    const bool is_lost = known && known.mapped().lost;
    if (!met_by_read && (is_lost || !find_cure(metadata, stripe.record))) return;
    if (!mender.is_needed(stripe.number)) return;
    std::optional<Error> failed = attempt([&] {
      CheckedStripe checked{stripe, check_stripe(stripes.options(), stripe.record.stripe)};
      bool is_gone = false;
      if (const std::optional<Error> error = attempt([&] { is_gone = mender.mend(checked); })) {
        note_for_later(stripes.damage(), checked);
        throw Error(*error);
      }
      if (is_gone) return;
      // What a missing backend keeps from being mended is looked into again when it returns.
      const auto unreachable = std::ranges::count(
          checked.health.shares, ShareCondition::kUnreachable, &ShareHealth::condition);
      if (unreachable == 0 || checked.health.lost) note_health(metadata, stripes, checked);
    });
    if (failed) failure = std::move(failed);
  });
  for (const auto& [id, finding] : unmatched) stripes.damage().forget(id);
  if (report.rebuilt_shares + report.reencoded_stripes > 0) {
    metadata.commit();
    log::info("rebuilt {} and made {} regular", count_of(report.rebuilt_shares, "share"),
              count_of(report.reencoded_stripes, "data block"));
  }
  if (failure) throw Error(*failure);
}

}  // namespace strewfs
