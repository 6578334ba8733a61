#pragma once

#include <string>
#include <vector>

#include "jobs/metadata.h"

namespace strewfs {

// One state of the contents at a path.
struct Version {
  Inode inode;
  // The latest snapshot or point that has it, and that one's time. No name: only the present has.
  std::string snapshot;
  Timestamp time;
  bool is_current = false;
};

// The distinct versions that the absolute `path` has in the snapshots, the points and the present,
// by their first appearance.
std::vector<Version> find_versions(Metadata& metadata, std::string_view path);

}  // namespace strewfs
