#include "jobs/members/membership_change.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "jobs/members/binding.h"

namespace strewfs {

RosterChange::RosterChange(const ChangeOrder& order, std::string name)
    : site_(order.site),
      work_(order.work),
      house_(order.house),
      change_(order.change),
      name_(std::move(name)),
      policies_(order.site.policies),
      report_{.name = name_} {}

Roster RosterChange::roster() const {
  Roster roster = site_.head().roster;
  for (const Roster::Former& former : std::vector(roster.former)) {
    if (!roster.contains(former.seat.id)) continue;
    roster = without_seat(std::move(roster), former.seat.id, policies_.largest_parity());
  }
  return roster;
}

std::optional<Roster::Seat> RosterChange::find_seat(const Roster& roster) const {
  const auto seat = std::ranges::find(roster.seats, name_, &Roster::Seat::name);
  return seat != roster.seats.end() ? std::optional(*seat) : std::nullopt;
}

std::vector<MemberId> RosterChange::vacancies(const Roster& roster, MemberId successor) const {
  std::vector<MemberId> ids;
  for (const Roster::Former& former : roster.former) {
    const bool is_replaced = roster.successor_of(former.seat.id) == successor;
    if (!former.is_cleared && (former.seat.name == name_ || is_replaced)) {
      ids.push_back(former.seat.id);
    }
  }
  return ids;
}

Roster RosterChange::cleared_of(Roster roster, const std::vector<MemberId>& ids) {
  for (Roster::Former& former : roster.former) {
    if (std::ranges::count(ids, former.seat.id) > 0) former.is_cleared = true;
  }
  return roster;
}

bool RosterChange::is_online(MemberId id) const {
  const Member* member = find_member(house_.members, id);
  return member != nullptr && member->online();
}

void RosterChange::require_no_loss(const Evacuation::Tally& tally) const {
  if (tally.lost == 0 || change_.accept_loss) return;
  fail(Fault::kFailed,
       "{} cannot be read without {} (first, {}); bring the backends online, or {}, or pass "
       "--accept-loss if that data is gone for good",
       count_of(tally.lost, "stripe"), name_, tally.first_loss,
       change_.kind == BackendChange::Kind::kRemove && vacancies(roster()).empty()
           ? "mount with a config that lists it, and then edit the config and run this again"
           : "add its old place to the config under another name and run this again");
}

void RosterChange::warn_of_unlisted(std::string_view mend) {
  const std::string warning = fmt::format(
      "the config does not lead to the old place of {}, so until this has ended the volume "
      "survives one loss fewer; if that place still works, {}",
      name_, mend);
  if (work_ == nullptr) return note(warning);
  log::warning("{}", warning);
}

void RosterChange::note(const std::string& line) {
  if (std::ranges::count(report_.notes, line) == 0) report_.notes.push_back(line);
}

PolicySet RosterChange::bind(const PolicySet& wanted, const Roster& roster) {
  Binding bound = bind_policies(wanted, policies_, house_.config, roster, change_.allow_weaker);
  for (const std::string& warning : bound.warnings) note(warning);
  return std::move(bound.policies);
}

int RosterChange::secrecy_for(std::size_t seat_count, const PolicySet& policies) const {
  const int most = std::max(static_cast<int>(seat_count) - policies.largest_parity() - 1, 0);
  return house_.config.key.secrecy_given ? std::min(house_.config.key.secrecy, most) : most;
}

void RosterChange::reshare(const Reshare& reshare) {
  note_left_out(reshare_key(site_.volume, work_->log, reshare));
}

void RosterChange::note_left_out(const std::vector<std::string>& names) {
  if (names.empty()) return;
  note(fmt::format(
      "the key was split anew without {}, so it survives fewer losses and its old shares stay "
      "valid; once all are back, a mount or `strewfs repair` mends that",
      join(names, " and ")));
}

void RosterChange::unseat_predecessor() {
  const Roster after = roster();
  if (after.seats.size() == site_.head().roster.seats.size()) return;
  reshare({});
  work_->log.publish(after);
}

void RosterChange::dismiss(const std::vector<MemberId>& leaving, const Roster& roster) {
  work_->log.publish(roster);
  Members::List list = house_.members.list();
  std::erase_if(list, [&](const auto& member) {
    return std::ranges::count(leaving, member->id()) > 0 ||
           (member->name() == name_ && !roster.contains(member->id()));
  });
  house_.members.assign(std::move(list));
}

}  // namespace strewfs
