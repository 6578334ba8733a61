#pragma once

#include <cstdint>
#include <vector>

#include "catalog/catalog.h"

namespace strewfs {

// How files use one stripe.
struct Usage {
  std::uint64_t live_bytes = 0;  // each counted once
  bool is_shared = false;        // some byte belongs to two extents
};
// `extents` are all that lie in the stripe.
Usage usage_of(const std::vector<Extent>& extents);

}  // namespace strewfs
