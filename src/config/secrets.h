#pragma once

#include <string>

#include "config/setting.h"

namespace strewfs {

// From `key` or `key`_file; empty if there is neither.
std::string read_secret(const Setting& entry, const std::string& key);

}  // namespace strewfs
