#pragma once

#include <string>
#include <vector>

#include "config/policy.h"
#include "config/setting.h"

namespace strewfs {

// From the "policies" and "directories" of the whole config, given the names of its backends.
PolicySet read_policies(const Setting& top, const std::vector<std::string>& backends);

}  // namespace strewfs
