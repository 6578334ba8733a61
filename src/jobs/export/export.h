#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "config/places.h"
#include "fs/vfs.h"
#include "jobs/progress.h"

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

struct ExportOptions {
  // Nothing is written into these, since their providers would get plain text.
  std::optional<BackendDirectories> backends;
  // Where runs note what they have made; if it is empty, no run replaces anything.
  std::string ledger_directory;
  Key ledger_key;
  std::string snapshot;  // that `vfs` shows, if any
};

// Copies what `path` names to `destination`: a directory's contents into it, anything else to that
// name, or into it if it is a directory. Beneath `destination` it follows no link. It brings up to
// date what an earlier run of the same export made, unless that has been changed since. All else
// that is there stays as it is, and counts as exported only if it has the same contents. The
// readable parts of a damaged file are saved under another name.
ExportReport export_tree(Vfs& vfs, std::string_view path, const std::string& destination,
                         const Progress& progress, const ExportOptions& options = {});

}  // namespace strewfs
