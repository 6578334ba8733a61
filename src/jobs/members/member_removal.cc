// `backend remove`. The backend stays a member, with its copy of the log and its share of the key,
// until every stripe has been encoded anew without it. Meanwhile it is only kept from new shares.

#include <algorithm>

#include "base/text.h"
#include "jobs/members/membership_change.h"
#include "jobs/rewrite.h"

namespace strewfs {
namespace {

// Keeps new shares from a member for as long as it lives.
class Withdrawal {
 public:
  Withdrawal(Replicas& replicas, MemberId id) : replicas_(replicas) { replicas.withdraw(id); }
  Withdrawal(const Withdrawal&) = delete;
  Withdrawal& operator=(const Withdrawal&) = delete;
  ~Withdrawal() { replicas_.withdraw(MemberId::kNone); }

 private:
  Replicas& replicas_;
};

class MemberRemoval : MembershipChange {
 public:
  explicit MemberRemoval(const ChangeOrder& order) : MembershipChange(order, order.change.name) {}

  BackendChangeReport run() {
    if (std::ranges::count(house_.config.backends, name_, &BackendConfig::name) > 0) {
      fail(Fault::kUsage, "{} still lists the backend \"{}\"; edit the config first",
           house_.config.path, printable(name_));
    }
    const std::optional<MemberRecord> record = find_record(membership());
    const MemberId id = record ? record->id : MemberId::kNone;
    std::vector<MemberId> leaving = vacancies(membership(), id);
    if (record) leaving.push_back(id);
    leaving.empty() ? confirm_it_has_left() : remove(id, leaving);
    return std::move(report_);
  }

 private:
  void confirm_it_has_left() {
    const auto has_name = [&](const Membership::Former& former) {
      return former.record.name == name_;
    };
    report_.was_done_already = std::ranges::any_of(membership().former, has_name);
    if (report_.was_done_already) return;
    fail(Fault::kUsage, "the volume has no backend \"{}\"; see `strewfs status`", printable(name_));
  }

  // `id` is kNone if the member has left the membership already.
  void remove(MemberId id, const std::vector<MemberId>& leaving) {
    const bool is_member = id != MemberId::kNone;
    Membership after =
        cleared_of(is_member ? without_member(membership(), id, 0) : membership(), leaving);
    const std::size_t member_count = after.members.size();
    const PolicySet policies = policies_without(leaving, after);
    after.quorum = quorum_for(member_count, policies.largest_parity());
    const int secrecy = secrecy_for(member_count, policies);
    check_key_protection(secrecy, site_.volume.generation().has_passphrase);
    require_quorum_without(id);
    Evacuation evacuation{site_, policies, leaving, {}, member_count, change_.allow_weaker};
    evacuation.reserve_slots_among(after);
    report_.moved = evacuation.forecast(house_.members);
    require_no_loss(report_.moved);
    if (is_member && std::ranges::count(house_.members, name_, &Member::name) == 0) {
      warn_of_unlisted(
          "mount with a config that lists it, then edit the config and run this on the mount");
    }
    if (work_ == nullptr) return;

    retire_predecessor();
    house_.adopt_policies(evacuation.policies);
    work_->commit();  // stripes that were opened under the policies before may need the member
    const Withdrawal withdrawal(site_.replicas(), id);
    report_.moved = evacuation.run(*work_, nullptr);
    require_no_loss(report_.moved);
    reshare({.secrecy = secrecy, .members = after.members});
    dismiss(leaving, after);
  }

  void require_quorum_without(MemberId id) const {
    std::vector<Member*> voters = site_.replicas().online();
    std::erase_if(voters, [&](const Member* member) { return member->id() == id; });
    if (site_.replicas().is_quorum(voters)) return;
    fail(Fault::kUnavailable,
         "the volume has no quorum without {}; bring the other backends online or add one first, "
         "or if they are gone for good, unmount and run `strewfs recover`",
         name_);
  }

  // For a config that names no policies.
  PolicySet narrow_policies(const std::vector<MemberId>& leaving, std::size_t member_count) const {
    PolicySet policies = policies_;
    const auto is_leaving = [&](MemberId id) { return std::ranges::count(leaving, id) > 0; };
    for (Policy& policy : policies.policies) {
      if (std::erase_if(policy.members, is_leaving) > 0 && policy.members.empty()) {
        fail(Fault::kUsage, "policy \"{}\" uses only {}; give it other backends in the config",
             policy.name, name_);
      }
      policy = fit_policy(policy, member_count);
    }
    return policies;
  }

  PolicySet policies_without(const std::vector<MemberId>& leaving, const Membership& after) {
    const PolicySet wanted = house_.config.policies_given
                                 ? house_.config.policies
                                 : narrow_policies(leaving, after.members.size());
    PolicySet policies = bind(wanted, after);
    Members::List others = house_.members.list();
    std::erase_if(others, [&](const auto& member) { return member->name() == name_; });
    const Members remaining(std::move(others));
    for (const Policy& policy : policies.policies) {
      if (const auto obstacle = find_obstacle(remaining, policy)) {
        fail(obstacle->fault(), "the volume cannot do without {}: {}", name_, obstacle->what());
      }
    }
    house_.check_policies(wanted);
    return policies;
  }
};

}  // namespace

BackendChangeReport remove_member(const ChangeOrder& order) {
  return MemberRemoval(order).run();
}

}  // namespace strewfs
