#pragma once

#include <jerasure.h>

#include "base/error.h"

// Nothing outside this folder includes this file.
namespace strewfs {

constexpr int kFieldBits = 8;

// Comes before every call into Jerasure, which would else build its tables without a lock.
inline void prepare_jerasure() {
  static const bool prepared = galois_init_default_field(kFieldBits) == 0;
  require(prepared);
}

}  // namespace strewfs
