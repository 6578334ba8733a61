#include "stripe/write/placement.h"

#include <algorithm>
#include <bitset>
#include <set>

#include "base/text.h"
#include "pool/backend_health.h"

namespace strewfs {
namespace {

// The policy's members in its order, with null for one that no backend has shown itself to be.
// Under a convergent scheme share i belongs to member i, so there are no spares.
std::vector<Member*> members_of(const Members& members, const StripeSpec& spec) {
  std::vector<Member*> found;
  found.reserve(members.size());
  for (const MemberId id : spec.members) {
    Member* member = find_member(members, id);
    // The stripe may have been opened before its member was replaced.
    const bool is_replaced = member != nullptr && member->successor() != MemberId::kNone;
    found.push_back(is_replaced ? find_member(members, member->successor()) : member);
  }
  if (spec.members.empty()) {
    for (const auto& member : members) found.push_back(member.get());
  }
  if (traits_of(spec.coding.scheme).convergent) found.resize(spec.coding.share_count());
  return found;
}

Coding narrowed(Coding coding, int member_count) {
  const int lacking = std::max(coding.share_count() - member_count, 0);
  coding.data = std::max(coding.data - lacking, least_data(coding));
  return coding;
}

// A config may list places beside those of all its members, for a replacement.
using LaneSet = std::bitset<2 * kMaxShares>;

// Whose provider it is. One that is not known counts as a provider of its own.
std::uint64_t provider_at(const std::vector<Member*>& members, std::size_t index) {
  return members[index] != nullptr ? members[index]->provider() : index;
}

// A policy's members, and the lanes that they form when all are there.
struct Lanes {
  Lanes(const Members& all, const StripeSpec& spec) : members(members_of(all, spec)) {
    const bool has_slots = traits_of(spec.coding.scheme).convergent;
    if (!has_slots) {
      std::erase_if(members, [](const Member* member) {
        return member != nullptr && member->health().is_leaving();
      });
    }
    // A member that is missing altogether leaves a lane that is away.
    const std::size_t known = spec.members.empty() && !has_slots ? all.volume_size() : 0;
    members.resize(
        std::max({members.size(), known, static_cast<std::size_t>(spec.coding.share_count())}));
    for (std::size_t i = 0; i < members.size(); ++i) {
      std::size_t first = 0;
      while (provider_at(members, first) != provider_at(members, i)) ++first;
      of.push_back(first);
      if (first == i) ++count;
    }
    // With a single provider, losing a backend is all that can be guarded against.
    const int least = narrowed(spec.coding, 0).share_count();
    split_into(has_slots || count == 1 ? std::ssize(members) : least);
    coding = narrowed(spec.coding, count);
  }

  // The provider that has the fewest lanes gives the next.
  void split_into(int wanted) {
    for (; count < wanted; ++count) {
      std::optional<std::pair<int, std::size_t>> best;
      for (std::size_t i = 0; i < members.size(); ++i) {
        if (of[i] == i) continue;
        int held = 0;
        for (std::size_t other = 0; other < members.size(); ++other) {
          if (of[other] == other && provider_at(members, other) == provider_at(members, i)) ++held;
        }
        if (!best || held < best->first) best = {held, i};
      }
      of[best->second] = best->second;
    }
  }

  std::vector<Member*> members;
  std::vector<std::size_t> of;  // each member's lane, which is the index of the first in it
  int count = 0;
  Coding coding;  // the widest that they allow
};

Dispersal dispersal_among(const std::vector<Member*>& holders, int shares_to_read) {
  std::vector<std::uint64_t> providers;
  for (std::size_t i = 0; i < holders.size(); ++i) providers.push_back(provider_at(holders, i));
  return {losses_survived(providers, shares_to_read),
          std::set(providers.begin(), providers.end()).size() < providers.size()};
}

enum class Standing : std::uint8_t { kReady, kFull, kAway, kLeaving };

Standing standing_of(const Member* member, const Refusals& refusals) {
  if (member != nullptr && member->health().is_leaving()) return Standing::kLeaving;
  if (member == nullptr || !member->online()) return Standing::kAway;
  if (const auto refusal = refusals.find(member->name()); refusal != refusals.end()) {
    return refusal->second.fault() == Fault::kFull ? Standing::kFull : Standing::kAway;
  }
  const WriteBlock::Cause block = member->health().writes().cause();
  if (block == WriteBlock::Cause::kRefusal) return Standing::kAway;
  return block == WriteBlock::Cause::kFull ? Standing::kFull : Standing::kReady;
}

// Without a majority no commit could name the stripe, and by the time one can, it can be stored
// with more protection.
bool has_majority(const Members& members, const Refusals& refusals) {
  int lead = 0;
  for (const auto& member : members) {
    if (member->id() == MemberId::kNone || member->health().is_outsider()) continue;
    const Standing standing = standing_of(member.get(), refusals);
    if (standing != Standing::kLeaving) lead += standing == Standing::kAway ? -1 : 1;
  }
  return lead > 0;
}

std::string list_problems(const Members& members, const Refusals& refusals, Standing standing) {
  std::vector<std::string> problems;
  for (const auto& member : members) {
    if (standing_of(member.get(), refusals) != standing) continue;
    const auto refusal = refusals.find(member->name());
    const MemberReport report = member->health().report();
    const char* link = report.refuses_writes ? " refuses writes: " : ": ";
    problems.push_back(refusal != refusals.end() ? refusal->second.what()
                                                 : member->name() + link + report.problem);
  }
  return problems.empty() ? "its other backends are not in the config" : join(problems, "; ");
}

}  // namespace

PlacementPlan::PlacementPlan(const Members& members, const StripeSpec& spec,
                             const Refusals& refusals, Reserve reserve) {
  const Lanes lanes(members, spec);
  LaneSet present;
  LaneSet willing;
  for (std::size_t i = 0; i < lanes.members.size(); ++i) {
    Member* member = lanes.members[i];
    const Standing standing = standing_of(member, refusals);
    if (standing == Standing::kLeaving) continue;
    // Two with one id are one place, or copies of it.
    if (standing == Standing::kAway || find_member(members, member->id()) != member) continue;
    present.set(lanes.of[i]);
    const bool may_borrow = reserve == Reserve::kUse && !refusals.contains(member->name());
    if (standing != Standing::kReady && !may_borrow) continue;
    willing.set(lanes.of[i]);
    candidates.push_back({member, lanes.of[i], member->health().uplink().is_slow()});
  }
  const int present_count = static_cast<int>(present.count());
  coding = narrowed(lanes.coding, present_count);
  Shapes::operator=(
      Shapes::of(coding, std::min(coding.share_count(), present_count), spec.keeps_data));
  is_degraded = present_count < lanes.coding.share_count();

  const bool lacks_providers =
      lanes.count < std::ssize(lanes.members) && 2 * present_count <= lanes.count;
  if (present_count < coding.shares_to_read() ||
      (is_degraded && (lacks_providers || !has_majority(members, refusals)))) {
    obstacle.emplace(Fault::kUnavailable,
                     fmt::format("too few backends are online to store data ({}); bring them back",
                                 list_problems(members, refusals, Standing::kAway)));
  } else if (willing.count() < least_width) {
    obstacle.emplace(Fault::kFull,
                     fmt::format("a backend is full ({}); delete files and run strewfs gc, or "
                                 "give it more space",
                                 list_problems(members, refusals, Standing::kFull)));
  } else if (willing.count() < width) {
    lacks_full_members = true;
    coding = coding_at(willing.count());
    width = willing.count();
  }
}

std::vector<Bin> PlacementPlan::bins(const Members& members, const BytesByMember& taken) const {
  std::vector<SpaceFigures> figures;
  const auto add = [&](const Member* member) {
    figures.push_back(member->health().space().figures());
    const auto debit = taken.find(member);
    if (debit != taken.end()) figures.back().claimed_bytes += debit->second;
  };
  for (const Candidate& candidate : candidates) add(candidate.member);
  for (const auto& member : members) {
    if (std::ranges::count(candidates, member.get(), &Candidate::member) == 0) add(member.get());
  }
  std::vector<Bin> bins;
  for (const Room& room : rooms_of(figures, candidates.size())) {
    bins.push_back({room, candidates[bins.size()].lane});
  }
  return bins;
}

std::size_t PlacementPlan::quick_lanes() const {
  LaneSet lanes;
  for (const Candidate& candidate : candidates) {
    if (!candidate.is_slow) lanes.set(candidate.lane);
  }
  return lanes.count();
}

std::uint64_t storable_bytes(const Members& members, const StripeSpec& spec) {
  PlacementPlan plan(members, spec);
  if (plan.obstacle && plan.obstacle->fault() == Fault::kFull) return 0;
  if (plan.obstacle) {  // then it goes by what will fit once they are back
    const Lanes lanes(members, spec);
    plan.Shapes::operator=(Shapes::of(lanes.coding, lanes.coding.share_count(), spec.keeps_data));
    plan.candidates.clear();
    for (std::size_t i = 0; i < lanes.members.size(); ++i) {
      if (lanes.members[i] != nullptr) plan.candidates.push_back({lanes.members[i], lanes.of[i]});
    }
  }
  std::vector<Bin> bins = plan.bins(members);
  for (std::size_t i = 0; i < bins.size(); ++i) {
    if (plan.candidates[i].member->report().full) bins[i].room.bytes = 0;
  }
  return SpacePlan(std::move(bins), plan).storable_bytes();
}

Dispersal dispersal_of(const Members& members, const Stripe& stripe) {
  std::vector<Member*> holders;
  for (const Share& share : stripe.shares) {
    if (share.member != MemberId::kNone) holders.push_back(find_member(members, share.member));
  }
  return dispersal_among(holders, stripe.coding.shares_to_read());
}

Dispersal dispersal_of(const Members& members, const StripeSpec& spec) {
  const Lanes lanes(members, spec);
  std::vector<Member*> holders;
  for (std::size_t i = 0; i < lanes.members.size(); ++i) {
    if (lanes.of[i] == i) holders.push_back(lanes.members[i]);
  }
  holders.resize(lanes.coding.share_count());
  return dispersal_among(holders, lanes.coding.shares_to_read());
}

}  // namespace strewfs
