#pragma once

#include <string_view>

#include "base/clock.h"

namespace strewfs {

// The moment that a command's TIME names, in any case and spacing:
//
//   2026-12-24 18:30[:05]      in the local time zone
//   2026-12-24T18:30:05+01:00  ISO 8601 with a zone; "Z" and "UTC" are zones too
//   2026-12-24, yesterday      the end of that local day, so that all of its work is included
//   2h ago, 3 days ago         that long before `now`
//
// The result may lie after `now`. Throws kUsage, with the forms that work, for any other text, and
// for a local time that a change of the clocks repeats or skips.
Timestamp parse_moment(std::string_view text, Timestamp now);

}  // namespace strewfs
