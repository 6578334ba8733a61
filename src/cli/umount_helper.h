#pragma once

#include <string>
#include <string_view>
#include <vector>

// The kernel ends an unmount without waiting for the daemon, which may still have data to send.
// umount(8) hands a mount of type fuse.strewfs to /sbin/umount.fuse.strewfs, a link to this
// program, which unmounts and then waits until the daemon has stored the rest, or kept it on the
// local disk.
namespace strewfs {

// Whether the program was started under the helper's name.
bool is_umount_helper(std::string_view program);

// Takes the arguments that umount(8) gives a helper, and returns an exit code of umount's.
int run_umount_helper(const std::vector<std::string>& arguments);

// Makes root's `umount /absolute/path` find the helper, for as long as this lives. Unless a mount
// has userspace options, umount asks statfs for its type, and hears only "fuse".
class UmountHook {
 public:
  // Give it a mount that has been made.
  UmountHook(const std::string& source, std::string mount_point);
  UmountHook(const UmountHook&) = delete;
  UmountHook& operator=(const UmountHook&) = delete;
  ~UmountHook();

 private:
  std::string mount_point_;
};

}  // namespace strewfs
