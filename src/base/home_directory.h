#pragma once

#include <optional>
#include <string>

namespace strewfs {

// Of `user`, or of this process's user if that is empty. It needs no environment, since a mount
// from fstab has none.
std::optional<std::string> home_directory(const std::string& user);

}  // namespace strewfs
