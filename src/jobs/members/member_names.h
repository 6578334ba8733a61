#pragma once

#include <cstdint>

#include "config/config.h"
#include "log/commit.h"

// Which of a config's backends is which member.
namespace strewfs {

// For MemberRecord::places.
std::uint64_t hash_place(const BackendConfig& backend);

// `membership` with its members and open vacancies called as `config` calls them, and no two alike.
// `members` were made from `config`: those that have shown a marker are known by it, and their
// places are noted. The others are known by place, or else by name. With `members`, a record
// keeps its name while the config gives that to a place that is no member yet.
Membership name_members(Membership membership, const Config& config,
                        const Members& members = Members());

}  // namespace strewfs
