#pragma once

#include <cstdint>

namespace strewfs {

// Which library multiplies in GF(2^8). Both give the same bytes; a build without ISA-L uses
// Jerasure for either.
enum class EngineKind : std::uint8_t { kIsal, kJerasure };

}  // namespace strewfs
