#pragma once

#include <array>
#include <cstdint>

#include "base/bytes.h"

namespace strewfs {

using Digest = std::array<std::uint8_t, 32>;

Digest sha256(ByteView bytes);
Digest hmac_sha256(ByteView key, ByteView bytes);
// For servers that demand Content-MD5. Nothing may trust it.
std::array<std::uint8_t, 16> md5(ByteView bytes);

}  // namespace strewfs
