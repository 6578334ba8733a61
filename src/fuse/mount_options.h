#pragma once

#include <string>

#include "fuse/session.h"

namespace strewfs {

// The value of -o for libfuse: ours, and those of the user's that concern the kernel.
std::string libfuse_options(const SessionOptions& options);

}  // namespace strewfs
