#pragma once

#include <array>
#include <cstdint>

#include "base/bytes.h"

namespace strewfs {

using Digest = std::array<std::uint8_t, 32>;

Digest sha256(ByteView bytes);
Digest hmac_sha256(ByteView key, ByteView bytes);

}  // namespace strewfs
