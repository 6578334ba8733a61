#pragma once

#include <string>

namespace strewfs::simulation {

// A new directory that goes with its owner. It is in memory where it can be, so fsync is free.
class ScratchDirectory {
 public:
  ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

void remove_tree(const std::string& path);

}  // namespace strewfs::simulation
