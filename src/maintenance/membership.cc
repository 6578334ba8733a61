#include "maintenance/membership.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "maintenance/binding.h"
#include "maintenance/seat_names.h"
#include "store/vitals.h"
#include "volume/ballast.h"
#include "volume/newcomer.h"
#include "volume/reshare.h"

namespace strewfs {
namespace {

using Kind = BackendChange::Kind;

constexpr Duration kLookAtVoters = std::chrono::seconds(2);

class Change {
 public:
  Change(const Site& site, const Worksite* work, const Household& household,
         const BackendChange& change)
      : site_(site),
        work_(work),
        house_(household),
        change_(change),
        name_(change.name),
        policies_(site.policies) {}

  BackendChangeReport run() {
    const auto& backends = house_.config.backends;
    const auto listed = std::ranges::find(backends, name_, &BackendConfig::name);
    if ((listed == backends.end()) != (change_.kind == Kind::kRemove)) {
      fail(Fault::kUsage, "{} {} the backend \"{}\"; edit the config first", house_.config.path,
           listed == backends.end() ? "does not list" : "still lists", printable(name_));
    }
    site_.volume.watch(kLookAtVoters, true);
    listed == backends.end() ? remove() : take_in(*listed);
    return std::move(report_);
  }

 private:
  Roster roster() const { return site_.head().roster; }

  std::optional<Roster::Seat> find_seat() const {
    const Roster now = roster();
    const auto seat = std::ranges::find(now.seats, name_, &Roster::Seat::name);
    return seat != now.seats.end() ? std::optional(*seat) : std::nullopt;
  }

  // The former members that this change clears, oldest first.
  std::vector<MemberId> vacancies(const Roster& roster,
                                  MemberId successor = MemberId::kNone) const {
    std::vector<MemberId> ids;
    for (const Roster::Former& former : roster.former) {
      const bool is_replaced = roster.successor_of(former.seat.id) == successor;
      if (!former.is_cleared && (former.seat.name == name_ || is_replaced)) {
        ids.push_back(former.seat.id);
      }
    }
    return ids;
  }

  Members::List others() const {
    Members::List list = house_.members.list();
    std::erase_if(list, [&](const auto& member) { return member->name() == name_; });
    return list;
  }

  void require_no_loss(const Evacuation::Tally& tally) const {
    if (tally.lost == 0 || change_.accept_loss) return;
    fail(Fault::kFailed,
         "{} cannot be read without {} (first, {}); bring the backends online, or {}, or pass "
         "--accept-loss if that data is gone for good",
         count_of(tally.lost, "stripe"), name_, tally.first_loss,
         vacancies(roster()).empty()
             ? "restore its old place in the config and run `strewfs repair`"
             : "unmount, add its old place to the config under another name and run this again");
  }

  static Roster cleared_of(Roster roster, const std::vector<MemberId>& ids) {
    for (Roster::Former& former : roster.former) {
      if (std::ranges::count(ids, former.seat.id) > 0) former.is_cleared = true;
    }
    return roster;
  }

  PolicySet bind(const PolicySet& wanted, const Roster& roster) {
    Binding bound = bind_policies(wanted, policies_, house_.config, roster, change_.allow_weaker);
    for (const std::string& warning : bound.warnings) note(warning);
    return std::move(bound.policies);
  }

  void note(const std::string& line) {
    if (std::ranges::count(report_.notes, line) == 0) report_.notes.push_back(line);
  }

  int secrecy_for(std::size_t seat_count, const PolicySet& policies) const {
    const int most = std::max(static_cast<int>(seat_count) - policies.largest_parity() - 1, 0);
    return house_.config.key.secrecy_given ? std::min(house_.config.key.secrecy, most) : most;
  }

  void note_left_out(const std::vector<std::string>& names) {
    if (names.empty()) return;
    note(fmt::format(
        "the key was split anew without {}, so it survives fewer losses and its old shares stay "
        "valid; once all are back, a mount or `strewfs repair` mends that",
        join(names, " and ")));
  }

  void reshare(const Reshare& reshare) {
    note_left_out(reshare_key(site_.volume, work_->log, reshare));
  }

  // Removing.

  // For a config that names no policies.
  PolicySet narrow_policies(const std::vector<MemberId>& leaving, std::size_t seat_count) const {
    PolicySet policies = policies_;
    const auto is_leaving = [&](MemberId id) { return std::ranges::count(leaving, id) > 0; };
    for (Policy& policy : policies.policies) {
      if (std::erase_if(policy.members, is_leaving) > 0 && policy.members.empty()) {
        fail(Fault::kUsage, "policy \"{}\" uses only {}; give it other backends in the config",
             policy.name, name_);
      }
      policy = fit_policy(policy, seat_count);
    }
    return policies;
  }

  PolicySet policies_without(const std::vector<MemberId>& leaving, const Roster& after,
                             const Members& remaining) {
    const PolicySet wanted = house_.config.policies_given
                                 ? house_.config.policies
                                 : narrow_policies(leaving, after.seats.size());
    PolicySet policies = bind(wanted, after);
    for (const Policy& policy : policies.policies) {
      if (const auto obstacle = find_obstacle(remaining, policy)) {
        fail(obstacle->fault(), "the volume cannot do without {}: {}", name_, obstacle->what());
      }
    }
    house_.check_policies(wanted);
    return policies;
  }

  void remove() {
    const std::optional<Roster::Seat> seat = find_seat();
    std::vector<MemberId> leaving = vacancies(roster(), seat ? seat->id : MemberId::kNone);
    if (seat) leaving.push_back(seat->id);
    if (leaving.empty()) {
      const auto has_name = [&](const Roster::Former& former) { return former.seat.name == name_; };
      report_.was_done_already = std::ranges::any_of(roster().former, has_name);
      if (report_.was_done_already) return;
      fail(Fault::kUsage, "the volume has no backend \"{}\"; see `strewfs status`",
           printable(name_));
    }
    const Members remaining(others());
    Roster after = cleared_of(seat ? without_seat(roster(), seat->id, 0) : roster(), leaving);
    const std::size_t seat_count = after.seats.size();
    const PolicySet policies = policies_without(leaving, after, remaining);
    after.quorum = quorum_for(seat_count, policies.largest_parity());
    const int secrecy = secrecy_for(seat_count, policies);
    check_key_protection(secrecy, site_.volume.generation().has_passphrase);
    std::vector<Member*> voters = site_.replicas().online();
    std::erase_if(voters, [&](const Member* member) { return member->name() == name_; });
    if (!site_.replicas().is_quorum(voters)) {
      fail(Fault::kUnavailable,
           "the volume has no quorum without {}; add a backend first, or unmount and run `strewfs "
           "recover`",
           name_);
    }
    Evacuation evacuation{site_, policies, leaving, {}, seat_count, change_.allow_weaker};
    evacuation.reserve_slots_among(after);
    report_.moved = evacuation.forecast(remaining);
    require_no_loss(report_.moved);
    if (work_ == nullptr) return;

    house_.members.assign(remaining.list());
    house_.adopt_policies(evacuation.policies);
    report_.moved = evacuation.run(*work_, nullptr);
    require_no_loss(report_.moved);
    reshare({.secrecy = secrecy, .seats = after.seats});
    work_->log.publish(after);
  }

  // Adding and replacing.

  // Whether `id`, which the new place shows, has joined already.
  bool has_joined(MemberId id) const {
    const Roster now = roster();
    const auto is_it = [&](const Roster::Former& former) { return former.seat.id == id; };
    if (std::ranges::any_of(now.former, is_it)) {
      fail(Fault::kFailed, "the place of {} holds a former member's data; give it an empty place",
           name_);
    }
    const auto seat = std::ranges::find(now.seats, id, &Roster::Seat::id);
    if (seat != now.seats.end() && seat->name != name_) {
      fail(Fault::kFailed, "{} is the same place as the backend {}; give it an empty place", name_,
           seat->name);
    }
    return seat != now.seats.end();
  }

  // Whether the place has served no member but `seat` and those whose shares that may be given.
  static bool is_fresh(const Roster& roster, const Roster::Seat& seat) {
    const std::uint64_t place = seat.places.back();
    bool has_served_another = false;
    const auto look_at = [&](const Roster::Seat& other) {
      has_served_another |=
          std::ranges::count(other.places, place) > 0 && roster.heir_of(other.id) != seat.id;
    };
    for (const Roster::Seat& other : roster.seats) look_at(other);
    for (const Roster::Former& former : roster.former) {
      if (former.successor == seat.id && former.seat.is_at(place)) return true;  // it stays put
      look_at(former.seat);
    }
    return !has_served_another;
  }

  // `roster` must have no seat of that name.
  Roster with_seat(Roster roster, const Roster::Seat& seat) {
    for (Roster::Former& former : roster.former) {
      if (!former.is_open() || former.seat.name != name_) continue;
      former.successor = seat.id;
      former.has_heir = true;
      break;
    }
    roster.seats.push_back(seat);
    roster.quorum = quorum_for(roster.seats.size(), policies_.largest_parity());
    return is_fresh(roster, seat) ? roster : disinherit(roster, seat.id);
  }

  // A provider may keep what it was sent, so a place that served another seat inherits nothing.
  // That does not help under a convergent scheme, where encoding anew gives the same cells.
  Roster disinherit(Roster roster, MemberId newcomer) {
    if (!policies_.slot_histories.empty()) {
      const std::string risk = fmt::format(
          "the place of {} has served another of the volume's backends, and under caont-rs it "
          "would come to see two shares of the same chunks",
          name_);
      if (!change_.allow_weaker) {
        fail(Fault::kUsage, "{}; give it another place, or pass --allow-weaker if that is meant",
             risk);
      }
      const std::string warning = "allowed by --allow-weaker: " + risk;
      log::warning("{}", warning);
      note(warning);
    }
    for (Roster::Former& former : roster.former) {
      if (former.successor == newcomer) former.has_heir = false;
    }
    return roster;
  }

  Evacuation evacuation_to(MemberId heir, const Roster& roster) const {
    Evacuation evacuation{site_, policies_,           vacancies(roster, heir),
                          {},    roster.seats.size(), change_.allow_weaker};
    for (const MemberId id : evacuation.leaving) {
      if (roster.heir_of(id) == heir) evacuation.inherited.push_back(id);
    }
    evacuation.reserve_slots_among(roster);
    return evacuation;
  }

  // In the config's order.
  void install(const std::shared_ptr<Member>& newcomer) const {
    Members::List list = others();
    list.push_back(newcomer);
    std::ranges::stable_sort(list, {}, [&](const auto& member) {
      return std::ranges::find(house_.config.backends, member->name(), &BackendConfig::name);
    });
    house_.members.assign(std::move(list));
  }

  void check_kind(bool has_seat) const {
    if (change_.kind == Kind::kAdd && has_seat) {
      fail(Fault::kUsage, "the volume has a backend {} already; to move it use `backend replace`",
           name_);
    }
    if (change_.kind == Kind::kReplace && !has_seat && vacancies(roster()).empty()) {
      fail(Fault::kUsage, "the volume has no backend {} to replace; use `backend add`", name_);
    }
    if (!has_seat && roster().seats.size() == kMaxShares) {
      fail(Fault::kUsage, "the volume has {} backends, which is the limit", kMaxShares);
    }
  }

  // The newcomer is seated by a commit of the others.
  void require_quorum_without_it(const Roster& between) const {
    if (between.seats.empty()) fail(Fault::kFailed, "{} is the only backend; add another", name_);
    const std::vector<Member*> online = site_.replicas().online();
    const auto voters = std::ranges::count_if(
        online, [&](const Member* member) { return between.contains(member->id()); });
    if (std::cmp_greater_equal(voters, between.quorum)) return;
    fail(Fault::kUnavailable,
         "the volume has no quorum without {}: a commit would need {} of the other backends, and "
         "has {}; bring them online, or first replace those that are gone",
         name_, between.quorum, voters);
  }

  void take_in(const BackendConfig& backend) {
    const std::shared_ptr<Member> newcomer = house_.make_member(backend);
    MemberId id = examine_place(site_.volume, *newcomer, work_ != nullptr);
    const bool joined = has_joined(id);
    if (id == MemberId::kNone) id = MemberId{site_.store.runtime.random.draw<std::uint64_t>() | 1};
    const std::optional<Roster::Seat> old = joined ? std::nullopt : find_seat();
    if (!joined) check_kind(old.has_value());
    const Roster between =
        old ? without_seat(roster(), old->id, policies_.largest_parity()) : roster();
    if (old) require_quorum_without_it(between);
    Roster after = joined ? between : with_seat(between, {id, name_, {hash_place(backend)}});
    if (change_.reencode && !vacancies(after, id).empty()) after = disinherit(after, id);
    policies_ = follow_successors(policies_, after);
    const Evacuation evacuation = evacuation_to(id, after);
    policies_ = evacuation.policies;
    report_.was_done_already = joined && evacuation.leaving.empty();
    report_.moved = evacuation.forecast(house_.members);
    require_no_loss(report_.moved);
    if (work_ == nullptr) return;

    if (old) {
      // A seat that is given up cannot be had back.
      if (!change_.accept_loss) require_no_loss(evacuation.try_without(old->id));
      work_->log.publish(between);
    }
    newcomer->set_online(id);
    if (!joined) newcomer->vitals().set_outsider("it is joining the volume");
    install(newcomer);
    if (!joined) {
      const std::scoped_lock upkeep(work_->log_upkeep);
      note_left_out(seat_newcomer(site_.volume, work_->log, *newcomer, after));
    } else if (after != between) {
      work_->log.publish(after);
    }
    house_.adopt_policies(policies_);
    restore_ballast(site_.replicas());
    if (!evacuation.leaving.empty()) {
      report_.moved = evacuation.run(*work_, newcomer.get());
      require_no_loss(report_.moved);
      widen_narrow_stripes();
      work_->log.publish(cleared_of(roster(), evacuation.leaving));
    }
    if (after.seats.size() == house_.config.backends.size()) follow_config();
  }

  // Those that were written while the backend was gone.
  void widen_narrow_stripes() {
    const Roster now = roster();
    walk_stripes(site_.vfs, [&](const ListedStripe& stripe) {
      site_.progress("restoring the parity of what was written meanwhile");
      const Policy policy = policy_to_restore(stripe.row, policies_);
      if (is_regular(stripe.row, now) || find_obstacle(house_.members, policy)) return;
      try {
        reencode(*work_, stripe, policy);
        ++report_.moved.reencoded;
        report_.moved.bytes += stripe.row.stripe.size_bytes;
      } catch (const Error&) {
        if (check_stripe(site_.store, stripe.row.stripe).readable()) throw;
      }
    });
    work_->commit();
  }

  // Once the volume has all the backends that the config lists.
  void follow_config() {
    const Config& config = house_.config;
    const PolicySet& policies = config.policies_given ? config.policies : policies_;
    const int parity = std::max(policies.largest_parity(), policies_.largest_parity());
    const int most = static_cast<int>(config.backends.size()) - parity - 1;
    const int secrecy = std::min(secrecy_for(config.backends.size(), policies), most);
    const Generation generation = site_.volume.generation();
    if (change_.kind == Kind::kAdd && std::cmp_not_equal(secrecy, generation.secrecy) &&
        secrecy >= (generation.has_passphrase ? 0 : 1)) {
      reshare({.secrecy = secrecy});
    }
    try {
      house_.check_policies(policies);
      policies_ = bind(policies, roster());
    } catch (const Error& error) {
      report_.notes.push_back(fmt::format("the policies stay as they were: {}", error.what()));
      return;
    }
    house_.adopt_policies(policies_);
  }

  const Site& site_;
  const Worksite* work_;  // null for a forecast
  const Household& house_;
  const BackendChange& change_;
  const std::string& name_;
  PolicySet policies_;  // the volume's, as they stand once a newcomer has its seat
  BackendChangeReport report_;
};

}  // namespace

BackendChangeReport forecast_change(const Site& site, const Household& household,
                                    const BackendChange& change) {
  return Change(site, nullptr, household, change).run();
}

BackendChangeReport make_change(const Worksite& site, const Household& household,
                                const BackendChange& change) {
  site.commit();
  return Change(site, &site, household, change).run();
}

Roster without_seat(Roster roster, MemberId id, int largest_parity) {
  const auto seat = std::ranges::find(roster.seats, id, &Roster::Seat::id);
  require(seat != roster.seats.end());
  roster.former.push_back({*seat});
  roster.seats.erase(seat);
  roster.quorum = quorum_for(roster.seats.size(), largest_parity);
  return roster;
}

std::vector<std::string> report_vacancies(const Roster& roster) {
  std::vector<std::string> lines;
  for (const Roster::Former& former : roster.former) {
    if (former.is_cleared) continue;
    lines.push_back(fmt::format(
        "the shares that backend {} held are not all made again; run `strewfs backend replace` or "
        "`remove` for it",
        former.seat.name));
  }
  return lines;
}

}  // namespace strewfs
