#pragma once

#include <string>

#include "jobs/members/membership_change.h"

namespace strewfs {

// What a `backend add` or `replace` is about. The user may name the member that leaves or the place
// that comes, and the config may or may not still list the old place.
struct Succession {
  std::string name;            // of the member that is replaced, in the membership
  const BackendConfig* place;  // in the edited config; never null
  // Members that the volume counts on, and that only the edited config leads to. They are online.
  Members::List found;
};

// Throws kUsage if the config lists no new place, or leaves the choice open.
Succession choose_succession(const ChangeOrder& order);

}  // namespace strewfs
