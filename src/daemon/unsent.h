#pragma once

#include <string>
#include <vector>

#include "config/config.h"
#include "jobs/metadata.h"

namespace strewfs {

// The changes that are only in this machine's spools, and that no running writer is sending. Every
// report of whether the data is safe includes them.
struct Unsent {
  std::uint64_t bytes = 0;            // the size of the spools, which needs no key
  std::vector<std::string> problems;  // a line for each spool
};

// For a volume that cannot be opened. The config must be located.
Unsent find_unsent(const Config& config);
// For an open one. It leaves out a spool whose changes the filesystem shows.
Unsent find_unsent(const Config& config, const Metadata& metadata);

}  // namespace strewfs
