#include "stripe/write/placer.h"

#include <algorithm>

#include "pool/backend_health.h"

namespace strewfs {

Placer::Placer(const Members& members, Random& random)
    : members_(members), random_(random), turn_(random.draw<std::uint32_t>()) {}

// A slow member is left out only where the stripe is none the narrower for that.
SpacePlan::Choice Placer::choose(const PlacementPlan& plan, std::uint64_t written_bytes) {
  std::vector<Bin> bins = plan.bins(members_);
  std::vector<Bin> quick_bins;
  std::vector<std::size_t> quick;
  for (std::size_t i = 0; i < bins.size(); ++i) {
    bins[i].burden = placed_bytes_[plan.candidates[i].member];
    if (plan.candidates[i].is_slow) continue;
    quick_bins.push_back(bins[i]);
    quick.push_back(i);
  }
  SpacePlan::Choice choice = SpacePlan(bins, plan).choose(written_bytes);
  if (quick.size() == bins.size() || plan.quick_lanes() < choice.bins.size()) return choice;
  SpacePlan::Choice quicker = SpacePlan(std::move(quick_bins), plan).choose(written_bytes);
  if (!quicker.fits || quicker.coding != choice.coding) return choice;
  for (std::size_t& bin : quicker.bins) bin = quick[bin];
  return quicker;
}

Placement Placer::place(const StripeSpec& spec, PlacementPlan plan, std::uint64_t written_bytes) {
  require(!plan.obstacle);
  Placement placement{.coding = plan.coding};
  std::vector<Member*>& chosen = placement.members;
  auto& candidates = plan.candidates;
  if (traits_of(spec.coding.scheme).convergent) {
    chosen.resize(plan.coding.share_count());
    for (const auto& candidate : candidates) chosen[candidate.lane] = candidate.member;
  } else {
    std::ranges::rotate(candidates, candidates.begin() + turn_++ % candidates.size());
    const SpacePlan::Choice choice = choose(plan, written_bytes);
    placement.coding = choice.coding;
    for (const std::size_t bin : choice.bins) chosen.push_back(candidates[bin].member);
    if (chosen.size() < candidates.size()) {
      // Taking turns here would fall in step with the choice, and leave some members only parity.
      std::ranges::rotate(chosen, chosen.begin() + random_.draw<std::uint32_t>() % chosen.size());
    }
    chosen.resize(placement.coding.share_count());
  }
  const std::uint64_t share_bytes = share_bytes_for(placement.coding, written_bytes);
  for (const Member* member : chosen) {
    auto& claim = placement.claims.emplace_back();
    if (member == nullptr) continue;
    claim = std::make_unique<SpaceAccount::Claim>(member->health().space(), share_bytes);
    placed_bytes_[member] += share_bytes;
  }
  return placement;
}

}  // namespace strewfs
