#pragma once

#include <string>
#include <string_view>
#include <vector>

// Records are stored in columns, because neighbours differ little: their keys share a prefix, and
// their times, ids and offsets count up. Most values are nothing but numbers, so the first numbers
// of all values go into one column, the second into the next, and so on, each as its difference
// from the one before. What then repeats is left to the compressor.
//
// This knows no table's fields, and gives back exactly the bytes that it was given.
namespace strewfs {

// `records` are as `append_record` makes them.
std::vector<std::string> to_columns(std::string_view records);
// Throws kCorrupt, also if the records would pass kMaxSegmentBytes.
std::string from_columns(const std::vector<std::string>& columns);

}  // namespace strewfs
