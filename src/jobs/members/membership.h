#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "jobs/members/evacuation.h"

// Members change one at a time, each change a commit of the membership, so that any quorum from
// before a change meets any from after it. Any of these can be cut short and run again.
//
// A member that still works is read until no stripe needs it, so the volume survives as many losses
// during its removal or replacement as before. member_intake.cc adds and replaces, and
// member_removal.cc removes.
namespace strewfs {

struct BackendChange {
  enum class Kind : std::uint8_t { kAdd, kRemove, kReplace };

  Kind kind = Kind::kAdd;
  std::string name;
  std::string successor;  // the new place's name in the config, if the user has said it
  bool dry_run = false;
  bool allow_weaker = false;
  bool accept_loss = false;  // goes on though some stripes cannot be read without it
  bool reencode = false;     // the new place may have seen other shares
};

struct BackendChangeReport {
  std::string name;       // that the member had before
  std::string successor;  // for an addition or a replacement: its name in the config
  std::string place;      // and its path or URL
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

// `membership` with the member `id` made a former one.
Membership without_member(Membership membership, MemberId id, int largest_parity);

// Whether stripes may count on `former`, and no backend that is online makes up for it.
bool is_missed(const Membership::Former& former, const Members& members);

// What `status` says of a former member that stripes may still count on.
std::string describe_vacancy(const Membership::Former& former, const Members& members);

}  // namespace strewfs
