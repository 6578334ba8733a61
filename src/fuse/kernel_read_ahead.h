#pragma once

#include <string>

namespace strewfs {

// Lets sequential readers send requests of 1 MiB; the first window of a lone read stays as it is.
// FUSE's own protocol can only narrow it. Does nothing without the right to, which only root has.
void widen_kernel_read_ahead(const std::string& mount_point);

}  // namespace strewfs
