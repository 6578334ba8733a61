#pragma once

#include <cstddef>
#include <functional>

#include "pool/runtime.h"

namespace strewfs {

// Calls `step` with each number below `count`, on up to `width` threads, so that requests to
// distant backends overlap. Returns when all have ended, or throws what the first of them threw.
void run_side_by_side(const Runtime& runtime, std::size_t count, int width,
                      const std::function<void(std::size_t)>& step);

}  // namespace strewfs
