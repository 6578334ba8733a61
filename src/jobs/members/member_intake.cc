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
#include "config/providers.h"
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

class MemberIntake final : public MembershipChange {
 public:
  MemberIntake(const ChangeOrder& order, const Succession& succession)
      : MembershipChange(order, succession.name),
        backend_(*succession.place),
        found_(succession.found),
        places_(*metadata_.view()) {
    report_.successor = backend_.name;
    report_.place = describe(backend_.options);
    places_.learn(pool_.config());
    places_.learn(edited_);
    plan();
  }

 private:
  struct Steps {
    std::optional<MemberRecord> old;  // that is to be given up
    Membership between;               // without either
    Membership after;
  };

  void plan() {
    newcomer_ = pool_.connect(backend_);
    id_ = examine_place(metadata_.volume(), *newcomer_, !change_.dry_run);
    has_joined_ = has_joined(id_);
    if (id_ == MemberId::kNone)
      id_ = MemberId{metadata_.runtime().random.draw<std::uint64_t>() | 1};
    steps_ = has_joined_ ? plan_resumption(id_) : plan_arrival(id_);
    if (!has_joined_) check_independence(steps_.after);
    policies_ = follow_successors(policies_, steps_.after);
    const Evacuation& evacuation = evacuation_.emplace(evacuation_to(id_, steps_.after));
    policies_ = evacuation.policies;
    report_.was_done_already = has_joined_ && evacuation.leaving.empty();
    if (report_.was_done_already && !adds()) require_repetition(id_, steps_.after);
    const Members reachable(members_with_found());
    report_.moved = evacuation.plan(reachable);
    require_no_loss(report_.moved);
    if (has_unlisted(evacuation.leaving, steps_.after, reachable)) {
      warn_of_unlisted("list it in the config under another name, and run this again");
    }
  }

  void execute() override {
    pool_.replace_members(members_with_found());
    learn_providers();
    places_.record(*writer_->begin_job());
    newcomer_->set_online(id_);
    has_joined_ ? resume(newcomer_, steps_) : record(newcomer_, steps_, *evacuation_);
    writer_->adopt_policies(policies_);
    retire_predecessor();
    restore_reserve(metadata_.replicas());
    if (!evacuation_->leaving.empty()) take_over(*newcomer_, *evacuation_);
    if (steps_.after.members.size() == edited_.backends.size()) follow_config();
  }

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
    const auto ended = metadata_.view()->setting(replacement_setting(id));
    const bool is_recent =
        ended && metadata_.clock().calendar().seconds - from_wire<Timestamp>(*ended).seconds <
                     kRepeatableFor.count();
    const MemberRecord& record = *std::ranges::find(membership.members, id, &MemberRecord::id);
    if (is_recent && record.is_at(hash_place(backend_))) return;
    fail(Fault::kUsage,
         "{} is in use at {}, and nothing has been replaced; edit the config first, so that it "
         "lists a new, empty place",
         backend_.name, printable(report_.place));
  }

  Steps plan_resumption(MemberId id) {
    const Membership now = membership();
    const bool reencodes = change_.reencode && !vacancies(now, id).empty();
    return {.between = now, .after = reencodes ? disinherit(now, id, true) : now};
  }

  Steps plan_arrival(MemberId id) {
    Membership now = membership();
    // The config may have given the name of a member to the new place, and another to the member.
    if (adds() && find_record(now)) now = name_members(now, edited_);
    Steps steps{.old = find_record(now), .between = now};
    check_kind(steps.old.has_value(), now);
    if (steps.old) {
      steps.between = without_member(now, steps.old->id, policies_.largest_parity());
      require_quorum_of(steps.between);
    }
    steps.after = with_member(steps.between, {id, backend_.name, {hash_place(backend_)}});
    return steps;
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

  // The backend that the edited config lists for `record`; null if it has none.
  const BackendConfig* backend_of(const MemberRecord& record) const {
    const auto& backends = edited_.backends;
    auto found = std::ranges::find_if(
        backends, [&](const BackendConfig& backend) { return record.is_at(hash_place(backend)); });
    if (found == backends.end())
      found = std::ranges::find(backends, record.name, &BackendConfig::name);
    return found != backends.end() ? &*found : nullptr;
  }

  // Another member at the newcomer's provider; null if there is none.
  const MemberRecord* find_neighbour(const Membership& membership) const {
    for (const MemberRecord& record : membership.members) {
      const BackendConfig* backend = backend_of(record);
      if (backend == nullptr || backend == &backend_ || backend->name == backend_.name) continue;
      if (backend->hosting.provider == backend_.hosting.provider) return &record;
    }
    return nullptr;
  }

  int count_providers_of(const Membership& membership) const {
    std::set<std::string> providers;
    for (const MemberRecord& record : membership.members) {
      const BackendConfig* backend = backend_of(record);
      providers.insert(backend != nullptr ? backend->hosting.provider : record.name);
    }
    return static_cast<int>(providers.size());
  }

  // The key has a share for each provider that the volume counts on.
  void check_independence(const Membership& after) {
    const MemberRecord* neighbour = find_neighbour(after);
    if (neighbour == nullptr) return;
    const std::string sharing =
        fmt::format("{} is at the provider of {} ({}), so they count as one", backend_.name,
                    neighbour->name, backend_.hosting.provider);
    note(sharing);
    const Generation generation = metadata_.volume().generation();
    const int providers = count_providers_of(after);
    if (std::cmp_greater_equal(providers, generation.share_digests.size())) return;
    if (!change_.allow_weaker) {
      fail(Fault::kUsage,
           "{}, and the volume would have only {}; give it a place at another provider, or pass "
           "--allow-weaker if that is meant",
           sharing, count_of(providers, "provider"));
    }
    const int most = std::max(providers - policies_.largest_parity() - 1, 0);
    if (std::cmp_less(most, generation.secrecy)) lower_secrecy_ = most;
    check_key_protection(lower_secrecy_.value_or(generation.secrecy), generation.has_passphrase);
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
    const bool has_served = past == Past::kServedAnother || find_neighbour(membership) != nullptr ||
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
    Evacuation evacuation{metadata_,
                          stripes_,
                          progress_,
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
    Members::List list = metadata_.members().list();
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
             std::ranges::none_of(pool_.config().backends, is_its_place) &&
             std::ranges::none_of(edited_.backends, is_its_place);
    });
  }

  // Carrying it out.

  // The edit may have joined a member's provider to the newcomer's.
  void learn_providers() const {
    for (const MemberRecord& record : steps_.after.members) {
      Member* member = find_member(metadata_.members(), record.id);
      const BackendConfig* backend = backend_of(record);
      if (member != nullptr && backend != nullptr) member->set_provider(backend->hosting.provider);
    }
    metadata_.look_at_markers();  // brings back the links that only the volume knows
  }

  void resume(const std::shared_ptr<Member>& newcomer, const Steps& steps) {
    install(newcomer, steps.after);
    if (steps.after == steps.between) return;
    retire_predecessor();
    writer_->log().publish(steps.after);
  }

  void record(const std::shared_ptr<Member>& newcomer, const Steps& steps,
              const Evacuation& evacuation) {
    retire_predecessor();  // of an earlier change that was cut short
    if (lower_secrecy_) reshare({.secrecy = lower_secrecy_});
    Membership admitted = steps.after;
    if (steps.old && is_online(steps.old->id)) {
      admitted.members.push_back(*steps.old);
      admitted.quorum = quorum_for(admitted.members.size(), policies_.largest_parity());
    } else if (steps.old) {
      // A member that has left cannot be had back.
      if (!change_.accept_loss) require_no_loss(evacuation.try_damaged());
      writer_->log().publish(steps.between);
    }
    newcomer->health().set_outsider("it is joining the volume");
    install(newcomer, admitted);
    const auto upkeep = writer_->hold_log_upkeep();
    note_left_out(admit_newcomer(metadata_.volume(), writer_->log(), *newcomer, admitted));
  }

  // In the config's order, and those that leave last: a walk that finds the newcomer online then
  // finds its predecessor leaving, and never gives shares of one stripe to both.
  void install(const std::shared_ptr<Member>& newcomer, const Membership& membership) const {
    Members::List list = metadata_.members().list();
    std::erase_if(list, [&](const auto& member) {
      if (member->id() == newcomer->id()) return true;
      if (membership.contains(member->id())) return false;
      if (membership.counts_on(member->id()) && member->online()) return false;
      return member->name() == name_ || member->name() == backend_.name;
    });
    list.push_back(newcomer);
    const auto& backends = edited_.backends;
    std::ranges::stable_sort(list, {}, [&](const auto& member) {
      return std::pair(membership.find_former(member->id()) != nullptr,
                       std::ranges::find(backends, member->name(), &BackendConfig::name));
    });
    pool_.replace_members(std::move(list));
  }

  void take_over(Member& newcomer, const Evacuation& evacuation) {
    report_.moved = evacuation.run(*writer_, &newcomer);
    require_no_loss(report_.moved);
    widen_narrow_stripes();
    writer_->begin_job()->put_setting(replacement_setting(newcomer.id()),
                                      to_wire(metadata_.clock().calendar()));
    writer_->commit();
    dismiss(evacuation.leaving, cleared_of(membership(), evacuation.leaving));
  }

  // Those that were written while the backend was gone.
  void widen_narrow_stripes() {
    const Membership now = membership();
    walk_stripes(metadata_.catalog(), [&](const ListedStripe& stripe) {
      progress_("restoring the parity of what was written meanwhile");
      const Policy policy = policy_to_restore(stripe.record, policies_);
      if (is_regular(stripe.record, now) || find_obstacle(metadata_.members(), policy)) return;
      if (would_crowd(metadata_.members(), policy, policies_)) return;
      try {
        reencode(*writer_, stripes_, stripe, policy);
        ++report_.moved.reencoded;
        report_.moved.bytes += stripe.record.stripe.size_bytes;
      } catch (const Error&) {
        if (check_stripe(stripes_.options(), stripe.record.stripe).readable()) throw;
      }
    });
  }

  // Once the volume has all the backends that the config lists.
  void follow_config() {
    const Config& config = edited_;
    const PolicySet& policies = config.policies_given ? config.policies : policies_;
    const int parity = std::max(policies.largest_parity(), policies_.largest_parity());
    const int most = count_providers(config) - parity - 1;
    const int secrecy = std::min(secrecy_for(config.backends.size(), policies), most);
    const Generation generation = metadata_.volume().generation();
    if (adds() && std::cmp_not_equal(secrecy, generation.secrecy) &&
        secrecy >= (generation.has_passphrase ? 0 : 1)) {
      reshare({.secrecy = secrecy});
    }
    try {
      check_policies(policies);
      policies_ = bind(policies, membership());
    } catch (const Error& error) {
      report_.notes.push_back(fmt::format("the policies stay as they were: {}", error.what()));
      return;
    }
    writer_->adopt_policies(policies_);
  }

  const BackendConfig& backend_;
  const Members::List found_;
  PlaceHistory places_;

  // The plan.
  std::shared_ptr<Member> newcomer_;
  MemberId id_ = MemberId::kNone;
  bool has_joined_ = false;
  Steps steps_;
  std::optional<int> lower_secrecy_;  // with which the key outlasts the parity on fewer providers
  std::optional<Evacuation> evacuation_;
};

}  // namespace

std::unique_ptr<BackendChangePlan> plan_member_intake(const ChangeOrder& order) {
  return std::make_unique<MemberIntake>(order, choose_succession(order));
}

}  // namespace strewfs
