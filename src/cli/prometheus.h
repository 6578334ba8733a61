#pragma once

#include "control/protocol.h"

namespace strewfs {

// Prints a report of `status` in Prometheus's text format.
void print_prometheus(const Json& status);

}  // namespace strewfs
