#include "stripe/write/placement.h"

#include <algorithm>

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

int least_data(const Coding& coding) {
  const SecrecyRule rule = traits_of(coding.scheme).secrecy_rule;
  const bool from_data = rule == SecrecyRule::kBelowData || rule == SecrecyRule::kAllButOne;
  return from_data ? coding.secrecy + 1 : 1;
}

Coding narrowed(Coding coding, int member_count) {
  const int lacking = std::max(coding.share_count() - member_count, 0);
  coding.data = std::max(coding.data - lacking, least_data(coding));
  return coding;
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
  int present = 0;
  for (Member* member : members_of(members, spec)) {
    const Standing standing = standing_of(member, refusals);
    if (standing == Standing::kLeaving) continue;
    // Two with one id are one place, or copies of it.
    if (standing == Standing::kAway || find_member(members, member->id()) != member) continue;
    ++present;
    const bool may_borrow = reserve == Reserve::kUse && !refusals.contains(member->name());
    if (standing == Standing::kReady || may_borrow) candidates.push_back(member);
  }
  coding = narrowed(spec.coding, present);
  width = std::min(coding.share_count(), present);

  const bool degraded = present < spec.coding.share_count();
  if (present < coding.shares_to_read() || (degraded && !has_majority(members, refusals))) {
    obstacle.emplace(Fault::kUnavailable,
                     fmt::format("too few backends are online to store data ({}); bring them back",
                                 list_problems(members, refusals, Standing::kAway)));
  } else if (candidates.size() < width) {
    obstacle.emplace(Fault::kFull,
                     fmt::format("a backend is full ({}); delete files and run strewfs gc, or "
                                 "give it more space",
                                 list_problems(members, refusals, Standing::kFull)));
  }
}

std::optional<Error> PlacementPlan::find_lack_of_space(std::uint64_t share_bytes) const {
  std::vector<std::string> lacking;
  for (const Member* member : candidates) {
    if (!member->health().has_room_for(share_bytes)) lacking.push_back(member->name());
  }
  if (candidates.size() - lacking.size() >= width) return std::nullopt;
  return Error(Fault::kFull, fmt::format("no space is left on {}; delete files and run strewfs gc, "
                                         "or add space",
                                         join(lacking, ", ")));
}

Placer::Placer(const Members& members, Random& random)
    : members_(members), random_(random), turn_(random.draw<std::uint32_t>()) {}

std::vector<Member*> Placer::place(const StripeSpec& spec, const PlacementPlan& plan,
                                   std::uint64_t share_bytes) {
  require(!plan.obstacle);
  if (traits_of(spec.coding.scheme).convergent) {
    std::vector<Member*> fixed = members_of(members_, spec);
    for (Member*& member : fixed) {
      if (std::ranges::count(plan.candidates, member) == 0) member = nullptr;
    }
    return fixed;
  }

  const Lock lock(mutex_);
  std::vector<Member*> chosen = plan.candidates;
  std::ranges::rotate(chosen, chosen.begin() + turn_++ % chosen.size());
  if (chosen.size() > plan.width) {
    std::map<const Member*, std::tuple<bool, std::uint64_t, std::size_t>> burden;
    for (std::size_t place = 0; place < chosen.size(); ++place) {
      const Member* member = chosen[place];
      burden[member] = {!member->health().has_room_for(share_bytes), placed_bytes_[member], place};
    }
    std::ranges::sort(chosen, {}, [&](const Member* member) { return burden.at(member); });
    chosen.resize(plan.width);
    // Taking turns here would fall in step with the choice, and leave some members only parity.
    std::ranges::rotate(chosen, chosen.begin() + random_.draw<std::uint32_t>() % chosen.size());
  }
  for (const Member* member : chosen) placed_bytes_[member] += share_bytes;
  chosen.resize(plan.coding.share_count());
  return chosen;
}

}  // namespace strewfs
