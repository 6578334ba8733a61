#pragma once

#include <memory>
#include <string>

#include "backends/backend.h"
#include "backends/options.h"

namespace strewfs {

// The backend that `options` describe, with retries and its limits. Touches no backend.
// An HTTP call fails once it has made no progress for `timeout`; a system call on a dead mount
// can block for ever, so the caller must be able to abandon the thread. `memory_bytes` bounds its
// listings.
std::shared_ptr<Backend> open_backend(const BackendOptions& options, Duration timeout, Clock& clock,
                                      std::uint64_t memory_bytes = 256 * kMiB);

// Creates the place, then tries put, ranged get, list and remove, and leaves nothing behind.
void try_out_backend(Backend& backend, Call& call);

// The path or URL, without credentials.
std::string describe(const BackendOptions& options);

}  // namespace strewfs
