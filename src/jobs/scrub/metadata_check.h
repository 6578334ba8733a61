#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "jobs/metadata.h"
#include "jobs/progress.h"

// Checks what every backend should hold a copy of. Each problem is a line that names its backend.
namespace strewfs {

struct MarkerHealth {
  std::vector<std::string> problems;
  // Backends that answer without a good marker, yet are known to be these members.
  std::vector<std::pair<Member*, MemberId>> mendable;
};
MarkerHealth check_markers(Metadata& metadata, const Progress& progress);

struct LogHealth {
  std::uint64_t copies = 0;  // that were checked
  std::vector<std::string> problems;
  std::set<ObjectName> flawed;  // what some online member has no good copy of
};
// The commits and runs that the head needs. With `quick`, a copy that is listed counts as good.
LogHealth check_log(Metadata& metadata, const Progress& progress, bool quick);

// Reads the catalog from the backends alone, as a new machine would, and sees that it hangs
// together. Returns why that fails, if it does.
std::optional<std::string> rehearse_cold_mount(Metadata& metadata, const Progress& progress);

}  // namespace strewfs
