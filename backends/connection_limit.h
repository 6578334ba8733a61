#pragma once

#include <cstdint>
#include <memory>

#include "backends/backend.h"

namespace strewfs {

// `backend`, with at most `connections` calls running at once. Large transfers leave one of those
// free if there are several, so that a commit or a lease never queues behind them.
std::shared_ptr<Backend> limit_connections(std::shared_ptr<Backend> backend,
                                           std::uint32_t connections);

}  // namespace strewfs
