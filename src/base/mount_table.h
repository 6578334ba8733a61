#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

// What is mounted where, as the kernel and mount(8) keep it. Nothing here touches a mounted
// filesystem, so a dead or hung one cannot block it.
namespace strewfs {

struct MountedFilesystem {
  std::string point;
  std::string source;
  std::string type;
  dev_t device = 0;
  std::string root;     // the part of the filesystem that shows at `point`; "/" unless it is bound
  std::string options;  // the filesystem's own
};

// This process's mounts, oldest first.
std::vector<MountedFilesystem> read_mount_table();

// The mount that shows the absolute, link-free `path`; null if `table` has none.
const MountedFilesystem* mount_holding(const std::vector<MountedFilesystem>& table,
                                       const std::string& path);

// mount(8) keeps the options that the kernel does not know, such as `_netdev`, in a table of its
// own. Both functions return false if that cannot be written, as by anyone but root.
bool add_userspace_options(const std::string& source, const std::string& point,
                           const std::string& options);
bool remove_userspace_options(const std::string& point);

}  // namespace strewfs
