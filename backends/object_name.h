#pragma once

#include <string_view>

namespace strewfs {

// Whether strewfs could have named an object or a folder so. Sync clients add names that it
// could not have (".DS_Store", "a (conflicted copy)"), and those are never listed or removed.
bool is_our_leaf(std::string_view leaf);

// Whether `path` is such leaves with one slash between them. It then needs no escaping in a URL,
// and cannot lead out of its backend.
bool is_our_path(std::string_view path);

// Throws kFailed if it is not.
void check_our_path(std::string_view path);

// "data/3f" of "data/3f/a1"; empty if there is no slash.
std::string_view folder_of(std::string_view path);

}  // namespace strewfs
