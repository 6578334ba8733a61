#pragma once

#include <string>
#include <string_view>

// A record's value often repeats itself: an inode has one time thrice, and a stripe one epoch and
// one uploader for each share. The local catalog stores such a stretch once. A general compressor
// gains nothing on a hundred bytes, and takes as long as the rest of a put.
//
// A folded value is a count, then for each repeat the bytes before it (a string), its size and how
// far back it starts, and then the remaining bytes.
namespace strewfs {

std::string fold_repeats(std::string_view value);
// Throws kCorrupt.
std::string unfold_repeats(std::string_view folded);

}  // namespace strewfs
