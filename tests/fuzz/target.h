#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

// What each fuzz target defines.
namespace strewfs::fuzz {

// Throws Error if the parser refuses `input`. Anything else that goes wrong is a finding.
void parse(std::string_view input);

// Inputs that the parser takes, made by today's code so that they never go stale.
std::vector<std::string> seeds();

}  // namespace strewfs::fuzz
