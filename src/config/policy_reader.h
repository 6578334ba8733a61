#pragma once

#include <functional>

#include "config/config.h"
#include "config/setting.h"

namespace strewfs {

// Fills in the config's policies and shapes from "policies" and "directories". Its backends must
// have been read.
void read_policies(const Setting& top, Config& config);

// Runs `rule`, which more backends would satisfy. Its refusal becomes the config's shortfall,
// unless that has one already.
void note_shortfall(Config& config, const std::function<void()>& rule);

// The same for a rule that more providers would satisfy, and the config's dependence. It is not run
// where each backend is at a provider of its own.
void note_dependence(Config& config, const std::function<void()>& rule);

}  // namespace strewfs
