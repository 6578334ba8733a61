#include "jobs/members/membership.h"

#include <algorithm>

#include "jobs/members/membership_change.h"

namespace strewfs {
namespace {

constexpr Duration kLookAtVoters = std::chrono::seconds(2);

}  // namespace

std::unique_ptr<BackendChangePlan> plan_change(Metadata& metadata, StripeStore& stripes,
                                               const Progress& progress, MemberPool& pool,
                                               const Config& edited, const BackendChange& change) {
  metadata.volume().watch(kLookAtVoters, true);
  const ChangeOrder order{metadata, stripes, progress, pool, edited, change};
  return change.kind == BackendChange::Kind::kRemove ? plan_member_removal(order)
                                                     : plan_member_intake(order);
}

Membership without_member(Membership membership, MemberId id, int largest_parity) {
  const auto record = std::ranges::find(membership.members, id, &MemberRecord::id);
  require(record != membership.members.end());
  if (membership.find_former(id) == nullptr) membership.former.push_back({*record});
  membership.members.erase(record);
  membership.quorum = quorum_for(membership.members.size(), largest_parity);
  return membership;
}

// Without a successor, new stripes lack a share even while the old place is read.
bool is_missed(const Membership::Former& former, const Members& members) {
  const Member* member = find_member(members, former.record.id);
  return former.is_open() || (!former.is_cleared && (member == nullptr || !member->online()));
}

std::string describe_vacancy(const Membership::Former& former, const Members& members) {
  if (is_missed(former, members)) {
    return fmt::format(
        "the shares that backend {} held are not all made again; {}run `strewfs backend replace` "
        "or `remove` for it",
        former.record.name,
        former.is_open() ? ""
                         : "if its old place still works, list that in the config under another "
                           "name, and unless it is running, ");
  }
  return fmt::format(
      "backend {} is being replaced, and its old place is still needed; keep that until `strewfs "
      "backend replace` has succeeded, and run it again if it was cut short",
      former.record.name);
}

}  // namespace strewfs
