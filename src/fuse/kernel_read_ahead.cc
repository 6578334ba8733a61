#include "fuse/kernel_read_ahead.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"

namespace strewfs {

void widen_kernel_read_ahead(const std::string& mount_point) {
  // Asking for no field sends no request, which nobody would answer yet.
  struct statx root{};
  if (statx(AT_FDCWD, mount_point.c_str(), AT_STATX_DONT_SYNC, 0, &root) != 0) return;
  if ((root.stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0) return;
  const std::string setting =
      fmt::format("/sys/class/bdi/{}:{}/read_ahead_kb", root.stx_dev_major, root.stx_dev_minor);
  try {
    write_fully(open_file(setting, O_WRONLY).get(), as_bytes("1024"));
  } catch (const Error& error) {
    log::debug("the kernel's read-ahead stays as it is: {}", error.what());
  }
}

}  // namespace strewfs
