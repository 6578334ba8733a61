#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "daemon/open_volume.h"
#include "journal/format.h"

namespace strewfs {

// The changes that are only in this machine's journals, and that no running writer is sending.
// Every report of whether the data is safe includes them.
struct Unsent {
  std::uint64_t bytes = 0;            // the size of the journals, which needs no key
  std::optional<std::int64_t> since;  // the time of the oldest change, in seconds since 1970
  std::vector<std::string> problems;  // a line for each journal
};

// For a volume that cannot be opened. The config must be located.
Unsent find_unsent(const Config& config);
// For an open one, whose catalog shows `head`. It leaves out a journal whose changes are in that
// commit, and the one that this process `is_writing`.
Unsent find_unsent(OpenVolume& open, const Commit& head, bool is_writing);

}  // namespace strewfs
