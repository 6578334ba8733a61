#pragma once

#include <string>

// What differs between kernels, and what FUSE's own protocol cannot set.
namespace strewfs {

// Whether a write that goes round the page cache drops the pages under it afterwards. Before
// Linux 6.19 a concurrent reader could keep old bytes.
bool kernel_keeps_direct_writes_coherent();

// Lets sequential readers send requests of 1 MiB; the first window of a lone read stays as it is.
// Does nothing without the right to, which only root has.
void widen_kernel_read_ahead(const std::string& mount_point);

}  // namespace strewfs
