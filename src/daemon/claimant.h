#pragma once

#include <string>

#include "log/lease.h"

namespace strewfs {

// This process, as leases name it.
Claimant this_process(const std::string& state_id);

}  // namespace strewfs
