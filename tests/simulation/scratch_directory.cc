#include "tests/simulation/scratch_directory.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "base/error.h"

namespace strewfs::simulation {

ScratchDirectory::ScratchDirectory()
    : path_(access("/dev/shm", W_OK) == 0 ? "/dev/shm" : std::filesystem::temp_directory_path()) {
  // The size of a commit depends on the backends' paths, so a process uses the same ones again.
  const std::string parent = path_;
  for (int number = 0;; ++number) {
    path_ = fmt::format("{}/strewfs-test-{}-{}", parent, getpid(), number);
    if (mkdir(path_.c_str(), 0700) == 0) return;
    if (errno != EEXIST) fail_errno("cannot make " + path_);
  }
}

ScratchDirectory::~ScratchDirectory() {
  remove_tree(path_);
}

void remove_tree(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace strewfs::simulation
