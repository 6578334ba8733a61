#pragma once

#include "cli/verb.h"
#include "control/protocol.h"

// What `scrub` and `repair` share.
namespace strewfs {

// VOLUME, and what narrows a check.
std::vector<Parameter> check_parameters();
Json check_request(const std::string& command, const Arguments& arguments);

void print_findings(const Json& report);
// By the report's state.
// The last line for a check that found nothing but did not read everything, or that found only
// shares that are not here yet.
std::optional<std::string_view> partial_verdict_on(const Json& report);
ExitCode exit_code_of(const Json& report);

}  // namespace strewfs
