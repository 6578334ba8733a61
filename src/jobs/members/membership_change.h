#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/members/membership.h"
#include "volume/reshare.h"

namespace strewfs {

// One run of `backend add`, `replace` or `remove`, or its forecast.
struct ChangeOrder {
  const Site& site;
  const Worksite* work;  // null for a forecast
  const Household& house;
  const BackendChange& change;
};

BackendChangeReport take_in_member(const ChangeOrder& order);
BackendChangeReport remove_member(const ChangeOrder& order);

// The steps that taking a member in and removing one have in common.
class RosterChange {
 protected:
  // `name` is the one that the member who leaves has in the roster.
  RosterChange(const ChangeOrder& order, std::string name);

  // The head's, as it is once `unseat_predecessor` has run.
  Roster roster() const;
  std::optional<Roster::Seat> find_seat(const Roster& roster) const;
  // The former members that this change clears, oldest first.
  std::vector<MemberId> vacancies(const Roster& roster, MemberId successor = MemberId::kNone) const;
  static Roster cleared_of(Roster roster, const std::vector<MemberId>& ids);
  bool is_online(MemberId id) const;

  // Throws unless nothing is lost, or the user has accepted that.
  void require_no_loss(const Evacuation::Tally& tally) const;
  // Says, before the work starts, that a member which may still work is out of this process's
  // reach. `mend` is how the user can bring it within reach.
  void warn_of_unlisted(std::string_view mend);
  void note(const std::string& line);

  PolicySet bind(const PolicySet& wanted, const Roster& roster);
  int secrecy_for(std::size_t seat_count, const PolicySet& policies) const;
  void reshare(const Reshare& reshare);
  void note_left_out(const std::vector<std::string>& names);
  // Takes the seat, and the share of the key, of a member whose successor is seated.
  void unseat_predecessor();
  // Commits `roster`, in which `leaving` are cleared, and lets go of their backends.
  void dismiss(const std::vector<MemberId>& leaving, const Roster& roster);

  const Site& site_;
  const Worksite* work_;  // null for a forecast
  const Household& house_;
  const BackendChange& change_;
  const std::string name_;
  PolicySet policies_;  // the volume's, as they stand once a newcomer has its seat
  BackendChangeReport report_;
};

}  // namespace strewfs
