#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"

namespace strewfs {

// The numbers are stored.
enum class HashKind : std::uint8_t { kNone = 0, kSha256 = 1, kSha384 = 2, kSha512 = 3 };

// 0 for kNone. Throws kCorrupt for a number that names no hash.
std::size_t digest_size(HashKind kind);
// As OpenSSL and people know it: "SHA-256".
const char* name_of(HashKind kind);
std::string sha2(HashKind kind, ByteView bytes);

}  // namespace strewfs
