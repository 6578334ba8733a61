#pragma once

#include <map>
#include <vector>

#include "base/bytes.h"
#include "crypto/random.h"

// Shamir's scheme for short secrets such as keys. The caller wipes what it is given.
namespace strewfs {

// `count` shares, each as long as `secret`. Any `secrecy` of them say nothing of it (0: each is a
// copy), and any `secrecy + 1` give it back.
std::vector<Bytes> split_secret(ByteView secret, int count, int secrecy, Random& random);

// From exactly `secrecy + 1` shares, by their index. Throws kCorrupt if their lengths differ or an
// index is out of range.
Bytes join_secret(const std::map<int, ByteView>& shares);

}  // namespace strewfs
