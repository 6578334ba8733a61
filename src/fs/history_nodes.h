#pragma once

#include <string_view>

#include "fs/posix.h"

// The root has a folder that its listing leaves out, with a read-only folder for each snapshot and
// point of history. What lies in it has inode numbers that no file has, and is read from the view
// that VfsHost::history gives.
namespace strewfs {

constexpr std::string_view kHistoryFolderName = ".strewfs-history";
constexpr InodeId kHistoryFolder{std::uint64_t{1} << 63};

// The folder itself too.
constexpr bool is_in_history(InodeId id) {
  return id >= kHistoryFolder;
}

// A real entry at that place wins.
constexpr bool is_place_of_history(Place place) {
  return place.directory == InodeId::kRoot && place.name == kHistoryFolderName;
}

}  // namespace strewfs
