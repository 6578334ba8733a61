#pragma once

#include <string>

#include "cli/verb.h"
#include "control/protocol.h"
#include "daemon/open_volume.h"

namespace strewfs {

// The deliberate overrides, for the verbs that open a volume.
std::vector<Parameter> with_overrides(std::vector<Parameter> parameters);
OpenOptions open_options(const Arguments& arguments, OpenOptions::Access access);

// Runs a command on VOLUME, a config file or a mount point: in its daemon if it is mounted, and
// else in this process, opened with `options`.
Json run_on_volume(const std::string& volume, const Json& request, const OpenOptions& options);

Json run_on_mount(const std::string& mount_point, const Json& request);

// The mount point that `path` lies in or at; throws kUsage if there is none.
std::string require_mount_point(const std::string& path);

void print_json(const Json& report);

}  // namespace strewfs
