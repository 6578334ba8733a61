// `backend add` and `backend replace`. A replacement takes these steps, each of them a commit:
//
//   while the old place reads                      when it does not
//   1. the newcomer is admitted beside the old     1. the old member retires, since the others
//      member, which gets no more shares              could not make a larger quorum
//   2. the old member retires                      2. the newcomer is admitted
//   3. the shares are made again; the old place    3. the shares are made again from the others
//      is read like any other
//   4. the old member is cleared                   4. the old member is cleared
//
// A run that finds the newcomer admitted goes on from there.

#include <algorithm>

#include "backends/open.h"
#include "base/log.h"
#include "base/text.h"
#include "jobs/members/binding.h"
#include "jobs/members/member_names.h"
#include "jobs/members/place_history.h"
#include "jobs/members/successor_choice.h"
#include "jobs/rewrite.h"
#include "jobs/walk.h"
#include "log/reserve_size.h"
#include "pool/backend_health.h"
#include "volume/newcomer.h"

namespace strewfs {
namespace {

// For so long after a replacement, the same command counts as a repetition of it. Later it means
// another move, for which the user has forgotten to edit the config.
constexpr std::chrono::seconds kRepeatableFor = std::chrono::hours(24);

std::string replacement_setting(MemberId successor) {
  return fmt::format("replaced-{:016x}", static_cast<std::uint64_t>(successor));
}

class MemberIntake : MembershipChange {
 public:
  MemberIntake(const ChangeOrder& order, const Succession& succession)
      : MembershipChange(order, succession.name),
        backend_(*succession.place),
        found_(succession.found),
        places_(site_.vfs.lock().catalog) {
    report_.successor = backend_.name;
    report_.place = describe(backend_.options);
    places_.learn(site_.config);
    places_.learn(house_.config);
  }

  BackendChangeReport run() {
    const std::shared_ptr<Member> newcomer = house_.make_member(backend_);
    MemberId id = examine_place(site_.volume, *newcomer, work_ != nullptr);
    const bool joined = has_joined(id);
    if (id == MemberId::kNone) id = MemberId{site_.store.runtime.random.draw<std::uint64_t>() | 1};
    const Plan plan = joined ? plan_resumption(id) : plan_arrival(id);
    policies_ = follow_successors(policies_, plan.after);
    const Evacuation evacuation = evacuation_to(id, plan.after);
    policies_ = evacuation.policies;
    report_.was_done_already = joined && evacuation.leaving.empty();
    if (report_.was_done_already && !adds()) require_repetition(id, plan.after);
    const Members reachable(members_with_found());
    report_.moved = evacuation.forecast(reachable);
    require_no_loss(report_.moved);
    if (has_unlisted(evacuation.leaving, plan.after, reachable)) {
      warn_of_unlisted("list it in the config under another name, and run this again");
    }
    if (work_ == nullptr) return std::move(report_);

    house_.members.assign(reachable.list());
    places_.record(site_.vfs.lock().catalog);
    newcomer->set_online(id);
    joined ? resume(newcomer, plan) : record(newcomer, plan, evacuation);
    house_.adopt_policies(policies_);
    retire_predecessor();
    restore_reserve(site_.replicas());
    if (!evacuation.leaving.empty()) take_over(*newcomer, evacuation);
    if (plan.after.members.size() == house_.config.backends.size()) follow_config();
    return std::move(report_);
  }

 private:
  struct Plan {
    std::optional<MemberRecord> old;  // that is to be given up
    Membership between;               // without either
    Membership after;
  };

  bool adds() const { return change_.kind == BackendChange::Kind::kAdd; }

  // Planning.

  // Whether `id`, which the new place shows, has joined already.
  bool has_joined(MemberId id) const {
    const Membership now = membership();
    if (now.find_former(id) != nullptr) {
      fail(Fault::kFailed, "the place of {} holds a former member's data; give it an empty place",
           backend_.name);
    }
    const auto record = std::ranges::find(now.members, id, &MemberRecord::id);
    if (record == now.members.end()) return false;
    const std::optional<MemberRecord> old = find_record(now);
    if (record->name != backend_.name || (old && old->id != id)) {
      fail(Fault::kFailed, "{} is the same place as the backend {}; give it an empty place",
           backend_.name, record->name);
    }
    return true;
  }

  // After a success the user deletes the old place, so none is reported unless there is one.
  void require_repetition(MemberId id, const Membership& membership) const {
    const auto ended = site_.vfs.lock().catalog.setting(replacement_setting(id));
    const bool is_recent =
        ended && site_.clock().calendar().seconds - from_wire<Timestamp>(*ended).seconds <
                     kRepeatableFor.count();
    const MemberRecord& record = *std::ranges::find(membership.members, id, &MemberRecord::id);
    if (is_recent && record.is_at(hash_place(backend_))) return;
    fail(Fault::kUsage,
         "{} is in use at {}, and nothing has been replaced; edit the config first, so that it "
         "lists a new, empty place",
         backend_.name, printable(report_.place));
  }

  Plan plan_resumption(MemberId id) {
    const Membership now = membership();
    const bool reencodes = change_.reencode && !vacancies(now, id).empty();
    return {.between = now, .after = reencodes ? disinherit(now, id, true) : now};
  }

  Plan plan_arrival(MemberId id) {
    Membership now = membership();
    // The config may have given the name of a member to the new place, and another to the member.
    if (adds() && find_record(now)) now = name_members(now, house_.config);
    Plan plan{.old = find_record(now), .between = now};
    check_kind(plan.old.has_value(), now);
    if (plan.old) {
      plan.between = without_member(now, plan.old->id, policies_.largest_parity());
      require_quorum_of(plan.between);
    }
    plan.after = with_member(plan.between, {id, backend_.name, {hash_place(backend_)}});
    return plan;
  }

  void check_kind(bool is_member, const Membership& now) const {
    if (adds() && is_member) {
      fail(Fault::kUsage, "the volume has a backend {} already; to move it use `backend replace`",
           name_);
    }
    if (!adds() && !is_member && vacancies(now).empty()) {
      fail(Fault::kUsage,
           "the volume has no backend {0} to replace; use `backend add`, or `backend replace "
           "VOLUME OLD --with {0}` if it is to take over from another",
           printable(name_));
    }
    if (backend_.name != name_ &&
        std::ranges::count(now.members, backend_.name, &MemberRecord::name) > 0) {
      fail(Fault::kUsage, "the volume has a backend {} already; give the new place another name",
           backend_.name);
    }
    if (!is_member && now.members.size() == kMaxShares) {
      fail(Fault::kUsage, "the volume has {} backends, which is the limit", kMaxShares);
    }
  }

  // The others must be able to finish the change, whatever becomes of the old place.
  void require_quorum_of(const Membership& between) const {
    if (between.members.empty()) fail(Fault::kFailed, "{} is the only backend; add another", name_);
    const auto voters = std::ranges::count_if(
        between.members, [&](const MemberRecord& record) { return is_online(record.id); });
    if (std::cmp_greater_equal(voters, between.quorum)) return;
    fail(Fault::kUnavailable,
         "the volume has no quorum without {}: a commit would need {} of the other backends, and "
         "has {}; bring them online, or first replace those that are gone",
         name_, between.quorum, voters);
  }

  // `membership` must have no member of that name.
  Membership with_member(Membership membership, const MemberRecord& record) {
    for (Membership::Former& former : membership.former) {
      if (!former.is_open() || former.record.name != name_) continue;
      former.successor = record.id;
      former.has_heir = true;
      break;
    }
    membership.members.push_back(record);
    membership.quorum = quorum_for(membership.members.size(), policies_.largest_parity());
    using Past = PlaceHistory::Past;
    const Past past = places_.past_of(record, membership);
    const bool has_served = past == Past::kServedAnother ||
                            (change_.reencode && !vacancies(membership, record.id).empty());
    return has_served || past == Past::kUnknown ? disinherit(membership, record.id, has_served)
                                                : membership;
  }

  // A provider may keep what it was sent, so one that may have served another member inherits
  // nothing. That does not help under a convergent scheme, where encoding anew gives the same
  // cells.
  Membership disinherit(Membership membership, MemberId newcomer, bool has_served) {
    if (!policies_.slot_histories.empty()) warn_of_convergence(has_served);
    for (Membership::Former& former : membership.former) {
      if (former.successor == newcomer) former.has_heir = false;
    }
    return membership;
  }

  void warn_of_convergence(bool has_served) {
    const std::string risk = fmt::format(
        "the provider of {} {} served another of the volume's backends, and under caont-rs it "
        "would come to see two shares of the same chunks",
        backend_.name, has_served ? "has" : "may have");
    if (has_served && !change_.allow_weaker) {
      fail(Fault::kUsage, "{}; give it another place, or pass --allow-weaker if that is meant",
           risk);
    }
    const std::string warning = has_served ? "allowed by --allow-weaker: " + risk : risk;
    log::warning("{}", warning);
    note(warning);
  }

  Evacuation evacuation_to(MemberId heir, const Membership& membership) const {
    Evacuation evacuation{site_,
                          policies_,
                          vacancies(membership, heir),
                          {},
                          membership.members.size(),
                          change_.allow_weaker};
    for (const MemberId id : evacuation.leaving) {
      if (membership.heir_of(id) == heir) evacuation.inherited.push_back(id);
    }
    evacuation.reserve_slots_among(membership);
    return evacuation;
  }

  Members::List members_with_found() const {
    Members::List list = house_.members.list();
    for (const auto& found : found_) {
      std::erase_if(list, [&](const auto& member) { return member->id() == found->id(); });
      list.push_back(found);
    }
    return list;
  }

  // Whether one of `leaving` was last at a place that no config in use here lists.
  bool has_unlisted(const std::vector<MemberId>& leaving, const Membership& membership,
                    const Members& reachable) const {
    return std::ranges::any_of(leaving, [&](MemberId id) {
      const auto is_its_place = [&](const BackendConfig& backend) {
        return membership.find_former(id)->record.is_at(hash_place(backend));
      };
      return find_member(reachable, id) == nullptr &&
             std::ranges::none_of(site_.config.backends, is_its_place) &&
             std::ranges::none_of(house_.config.backends, is_its_place);
    });
  }

  // Carrying it out.

  void resume(const std::shared_ptr<Member>& newcomer, const Plan& plan) {
    install(newcomer, plan.after);
    if (plan.after == plan.between) return;
    retire_predecessor();
    work_->log.publish(plan.after);
  }

  void record(const std::shared_ptr<Member>& newcomer, const Plan& plan,
              const Evacuation& evacuation) {
    retire_predecessor();  // of an earlier change that was cut short
    Membership admitted = plan.after;
    if (plan.old && is_online(plan.old->id)) {
      admitted.members.push_back(*plan.old);
      admitted.quorum = quorum_for(admitted.members.size(), policies_.largest_parity());
    } else if (plan.old) {
      // A member that has left cannot be had back.
      if (!change_.accept_loss) require_no_loss(evacuation.try_damaged());
      work_->log.publish(plan.between);
    }
    newcomer->health().set_outsider("it is joining the volume");
    install(newcomer, admitted);
    const std::scoped_lock upkeep(work_->log_upkeep);
    note_left_out(admit_newcomer(site_.volume, work_->log, *newcomer, admitted));
  }

  // In the config's order, and those that leave last: a walk that finds the newcomer online then
  // finds its predecessor leaving, and never gives shares of one stripe to both.
  void install(const std::shared_ptr<Member>& newcomer, const Membership& membership) const {
    Members::List list = house_.members.list();
    std::erase_if(list, [&](const auto& member) {
      if (member->id() == newcomer->id()) return true;
      if (membership.contains(member->id())) return false;
      if (membership.counts_on(member->id()) && member->online()) return false;
      return member->name() == name_ || member->name() == backend_.name;
    });
    list.push_back(newcomer);
    const auto& backends = house_.config.backends;
    std::ranges::stable_sort(list, {}, [&](const auto& member) {
      return std::pair(membership.find_former(member->id()) != nullptr,
                       std::ranges::find(backends, member->name(), &BackendConfig::name));
    });
    house_.members.assign(std::move(list));
  }

  void take_over(Member& newcomer, const Evacuation& evacuation) {
    report_.moved = evacuation.run(*work_, &newcomer);
    require_no_loss(report_.moved);
    widen_narrow_stripes();
    site_.vfs.lock().catalog.put_setting(replacement_setting(newcomer.id()),
                                         to_wire(site_.clock().calendar()));
    work_->commit();
    dismiss(evacuation.leaving, cleared_of(membership(), evacuation.leaving));
  }

  // Those that were written while the backend was gone.
  void widen_narrow_stripes() {
    const Membership now = membership();
    walk_stripes(site_.vfs, [&](const ListedStripe& stripe) {
      site_.progress("restoring the parity of what was written meanwhile");
      const Policy policy = policy_to_restore(stripe.record, policies_);
      if (is_regular(stripe.record, now) || find_obstacle(house_.members, policy)) return;
      try {
        reencode(*work_, stripe, policy);
        ++report_.moved.reencoded;
        report_.moved.bytes += stripe.record.stripe.size_bytes;
      } catch (const Error&) {
        if (check_stripe(site_.store, stripe.record.stripe).readable()) throw;
      }
    });
  }

  // Once the volume has all the backends that the config lists.
  void follow_config() {
    const Config& config = house_.config;
    const PolicySet& policies = config.policies_given ? config.policies : policies_;
    const int parity = std::max(policies.largest_parity(), policies_.largest_parity());
    const int most = static_cast<int>(config.backends.size()) - parity - 1;
    const int secrecy = std::min(secrecy_for(config.backends.size(), policies), most);
    const Generation generation = site_.volume.generation();
    if (adds() && std::cmp_not_equal(secrecy, generation.secrecy) &&
        secrecy >= (generation.has_passphrase ? 0 : 1)) {
      reshare({.secrecy = secrecy});
    }
    try {
      house_.check_policies(policies);
      policies_ = bind(policies, membership());
    } catch (const Error& error) {
      report_.notes.push_back(fmt::format("the policies stay as they were: {}", error.what()));
      return;
    }
    house_.adopt_policies(policies_);
  }

  const BackendConfig& backend_;
  const Members::List found_;
  PlaceHistory places_;
};

}  // namespace

BackendChangeReport take_in_member(const ChangeOrder& order) {
  return MemberIntake(order, choose_succession(order)).run();
}

}  // namespace strewfs
