#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "backends/backend.h"
#include "backends/listing_allowance.h"
#include "backends/options.h"

namespace strewfs {

// One file for each object, on a local disk or a cloud mount. It keeps nothing open between
// calls, so it always works on whatever is at its path now.
std::shared_ptr<Backend> open_directory(const DirectoryOptions& options,
                                        std::optional<std::uint64_t> upload_bytes_per_second,
                                        const ListingLimits& limits, Clock& clock);

}  // namespace strewfs
