#pragma once

#include <optional>
#include <string>

#include "cli/verb.h"
#include "control/protocol.h"

// The arguments that name the past: a time, and a path at which there may be nothing any more.
namespace strewfs {

// The value of `flag` as a request carries it. Throws kUsage as `parse_moment` does.
Json moment_in(const Arguments& arguments, std::string_view flag);

struct PathInMount {
  std::string mount_point;
  std::string path;  // from the volume's root
};

// A symbolic link at its end stands for itself. Nothing if it is in no mounted volume, where the
// second throws kUsage.
std::optional<PathInMount> find_entry_in_mount(const std::string& path);
PathInMount locate_entry(const std::string& path);

}  // namespace strewfs
