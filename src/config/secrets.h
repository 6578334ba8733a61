#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backends/options.h"
#include "config/setting.h"

namespace strewfs {

// From `key` or `key`_file; empty if there is neither.
std::string read_secret(const Setting& entry, const std::string& key);

// What the file at `path` holds now. Nothing unless it is a regular file, since a pipe gives its
// secret only once. Throws if it is not one line of text.
std::optional<Secret> read_secret_again(const std::string& path);

// Reads those of `fields` again whose key `entry` has in its `_file` form.
template <typename Options>
Renewal<Options> renewal_of(const Setting& entry,
                            const std::vector<std::pair<std::string, Secret Options::*>>& fields) {
  std::vector<std::pair<std::string, Secret Options::*>> files;
  for (const auto& [key, field] : fields) {
    if (const auto file = entry.find(key + "_file")) files.emplace_back(file->path(), field);
  }
  if (files.empty()) return nullptr;
  return [files](Options& options) {
    for (const auto& [path, field] : files) {
      if (const std::optional<Secret> secret = read_secret_again(path)) options.*field = *secret;
    }
  };
}

}  // namespace strewfs
