#pragma once

#include <string>
#include <vector>

#include "log/log_writer.h"
#include "volume/volume.h"

// How a backend becomes a member.
namespace strewfs {

// The member that an authentic marker there names; kNone if the place is empty. Throws if it is
// neither. With `prepare`, it makes the place if that is missing, and tries it out.
MemberId examine_place(Volume& volume, Member& place, bool prepare);

// Gives `newcomer`, which has its id but is offline, a share of the key and a copy of the log, and
// then commits `membership`, which lists it too. The log's upkeep must be held off.
// Returns the names of the members that did not get their new share of the key.
std::vector<std::string> admit_newcomer(Volume& volume, LogWriter& log, Member& newcomer,
                                        const Membership& membership);

}  // namespace strewfs
