#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "maintenance/evacuation.h"

// Members change one at a time, each change a commit of the roster. Any of these can be cut short
// and run again.
namespace strewfs {

struct BackendChange {
  enum class Kind : std::uint8_t { kAdd, kRemove, kReplace };

  Kind kind = Kind::kAdd;
  std::string name;
  bool dry_run = false;
  bool allow_weaker = false;
  bool accept_loss = false;  // goes on though some stripes cannot be read without it
  bool reencode = false;     // the new place may have seen other shares
};

struct BackendChangeReport {
  bool was_done_already = false;
  Evacuation::Tally moved;
  std::vector<std::string> notes;
};

// What a change of members needs of the daemon, besides a worksite.
struct Household {
  Members& members;
  const Config& config;  // as it was edited for the change
  std::function<std::shared_ptr<Member>(const BackendConfig&)> make_member;
  // Throws kUsage if the volume may not take these policies.
  std::function<void(const PolicySet&)> check_policies;
  std::function<void(const PolicySet&)> adopt_policies;
};

// What `make_change` would do, or refuse.
BackendChangeReport forecast_change(const Site& site, const Household& household,
                                    const BackendChange& change);
BackendChangeReport make_change(const Worksite& site, const Household& household,
                                const BackendChange& change);

// `roster` with the seat of `id` made a former one.
Roster without_seat(Roster roster, MemberId id, int largest_parity);

// A line for each former member that stripes may still count on.
std::vector<std::string> report_vacancies(const Roster& roster);

}  // namespace strewfs
