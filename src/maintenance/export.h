#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "maintenance/site.h"

namespace strewfs {

struct ExportReport {
  struct Loss {
    std::string path;  // in the volume
    std::string reason;
    bool is_unreadable = false;  // false: the destination did not take it
  };

  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
  std::vector<Loss> losses;
};

// Copies what `path` names to `destination`: a directory's contents into it, anything else to that
// name, or into it if it is a directory. Beneath `destination` it follows no link and overwrites
// nothing; a file of the right size and time counts as exported. The readable parts of a damaged
// file are saved under another name.
ExportReport export_tree(Vfs& vfs, std::string_view path, const std::string& destination,
                         const Progress& progress);

}  // namespace strewfs
