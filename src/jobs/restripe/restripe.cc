#include "jobs/restripe/restripe.h"

#include <algorithm>

#include "jobs/condemned.h"
#include "jobs/extent_relocator.h"
#include "jobs/gc/compaction.h"
#include "jobs/rewrite.h"
#include "jobs/usage.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kRestripeRoundBytes = 256 * kMiB;

struct Step {
  enum class Kind : std::uint8_t {
    kNothing,
    kRelabel,   // only the policy's name has changed
    kReencode,  // as a whole, so that snapshots follow
    kEvacuate,  // all of it, or the old shares would stay for the files that do fit
  };
  Kind kind = Kind::kNothing;
  Policy policy;  // for the stripe as a whole
};

class Planner {
 public:
  explicit Planner(const Site& site)
      : site_(site),
        membership_(site.head().membership),
        policies_(site.vfs.lock().catalog, site.policies) {}

  Step plan(const StripeRecord& record, const Usage& usage) {
    std::vector<Policy> owed = policies_of(usage.extents);
    if (owed.empty() && usage.is_held) {
      // Only snapshots need it, and its coding may date from when there were more backends.
      Policy restored = policy_to_restore(record, site_.policies);
      if (has_room_for(restored)) owed.push_back(std::move(restored));
    }
    if (std::ranges::all_of(owed, [&](const Policy& policy) {
          return record.policy == policy.name && is_stored_as(record, policy);
        })) {
      return {};
    }
    if (owed.size() == 1 && is_stored_as(record, owed[0])) return {Step::Kind::kRelabel, owed[0]};
    // A snapshot's files in it may lie in other directories, which nobody has agreed to weaken.
    if (owed.size() == 1 && usage.is_held && !find_weakening(record.wanted, owed[0].coding)) {
      return {Step::Kind::kReencode, owed[0]};
    }
    return {Step::Kind::kEvacuate};
  }

 private:
  std::vector<Policy> policies_of(const std::vector<Extent>& extents) {
    std::vector<Policy> found;
    const Vfs::Locked locked = site_.vfs.lock();
    for (const Extent& extent : extents) {
      const Policy* policy = policies_.of(extent.inode);
      if (policy != nullptr && std::ranges::count(found, policy->name, &Policy::name) == 0) {
        found.push_back(*policy);
      }
    }
    return found;
  }

  bool has_room_for(const Policy& policy) const {
    const auto may_use = [&](const MemberRecord& record) { return policy.may_use(record.id); };
    return std::ranges::count_if(membership_.members, may_use) >= policy.coding.share_count();
  }

  bool is_stored_as(const StripeRecord& record, const Policy& policy) const {
    if (record.wanted != policy.coding || !is_regular(record, membership_)) return false;
    return std::ranges::all_of(record.stripe.shares,
                               [&](const Share& share) { return policy.may_use(share.member); });
  }

  const Site& site_;
  const Membership membership_;
  FilePolicies policies_;
};

// Counts each step, and hands it on.
void walk_steps(const Site& site, RestripeReport& report,
                const std::function<void(const ListedStripe&, const Usage&, const Step&)>& take) {
  Planner planner(site);
  walk_usage(site, "restriping", [&](const ListedStripe& stripe, const Usage& usage) {
    const Step step = planner.plan(stripe.record, usage);
    if (step.kind == Step::Kind::kNothing) return;
    ++report.stripes;
    if (step.kind == Step::Kind::kReencode) report.bytes += stripe.record.stripe.size_bytes;
    if (step.kind == Step::Kind::kEvacuate) report.bytes += usage.live_bytes;
    if (step.kind == Step::Kind::kEvacuate && usage.is_held) ++report.held_stripes;
    take(stripe, usage, step);
  });
}

}  // namespace

RestripeReport restripe(const Worksite& site) {
  site.commit();  // lists what was written under the policies before
  RestripeReport report;
  // A list first, since a walk that moves would meet the stripes that it makes.
  std::vector<std::pair<WastedStripe, bool>> to_evacuate;
  walk_steps(site, report, [&](const ListedStripe& stripe, const Usage& usage, const Step& step) {
    if (step.kind == Step::Kind::kEvacuate) {
      to_evacuate.push_back({{stripe.number, usage.live_bytes}, usage.is_held});
    } else if (step.kind == Step::Kind::kRelabel) {
      replace_stripe(site.vfs.lock().catalog, site.store.runtime, stripe.number,
                     {stripe.record.stripe, step.policy.name, step.policy.coding});
      site.commit_if_heavy();
    } else {
      try {
        reencode(site, stripe, step.policy);
      } catch (const Error& error) {
        if (error.fault() != Fault::kCorrupt) throw;
        ++report.stuck_stripes;
      }
    }
  });

  for (auto next = to_evacuate.begin(); next != to_evacuate.end();) {
    ExtentRelocator relocator(site);
    std::vector<WastedStripe> unheld;
    for (std::uint64_t bytes = 0; next != to_evacuate.end() && bytes < kRestripeRoundBytes;
         ++next) {
      const auto& [stripe, is_held] = *next;
      relocator.evacuate(stripe.number);
      bytes += stripe.live_bytes;
      if (!is_held) unheld.push_back(stripe);
    }
    relocator.finish();
    site.commit();  // until then, changes that wait to be committed keep the old stripes in use
    report.stuck_stripes += unheld.size() - condemn_if_dead(site, unheld);
  }
  return report;
}

RestripeReport forecast_restripe(const Site& site) {
  RestripeReport report;
  walk_steps(site, report, [](const ListedStripe&, const Usage&, const Step&) {});
  return report;
}

}  // namespace strewfs
