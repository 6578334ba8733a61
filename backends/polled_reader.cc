#include "backends/polled_reader.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

#include "backends/directory_io.h"
#include "base/file.h"

namespace strewfs {
namespace {

// An SSD answers well within this; anything slower is worth a sleep.
constexpr std::chrono::microseconds kPollFor{300};

Descriptor open_from_cache(int directory, const std::string& path, std::uint64_t flags,
                           std::uint64_t resolve) {
  const open_how how{.flags = flags | O_CLOEXEC, .resolve = resolve | RESOLVE_CACHED};
  return Descriptor(
      static_cast<int>(syscall(SYS_openat2, directory, path.c_str(), &how, sizeof how)));
}

// 0 if it cannot be told. Asks no server.
dev_t device_of(int file) {
  struct statx status{};
  if (statx(file, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) != 0) return 0;
  return makedev(status.stx_dev_major, status.stx_dev_minor);
}

bool poll_range(int file, std::uint64_t offset, MutableByteView out) {
  posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
  const Instant deadline = system_clock().now() + kPollFor;
  while (!out.empty()) {
    const iovec piece{out.data(), out.size()};
    const ssize_t moved = preadv2(file, &piece, 1, static_cast<off_t>(offset), RWF_NOWAIT);
    if (moved > 0) {
      offset += moved;
      out = out.subspan(moved);
    } else if (moved == 0 || errno != EAGAIN || system_clock().now() >= deadline) {
      return false;
    }
  }
  return true;
}

}  // namespace

void PolledReader::learn(int file) {
  local_device_ = directory_io::is_on_local_disk(file) ? device_of(file) : 0;
}

bool PolledReader::get(const ObjectName& name, std::uint64_t offset, MutableByteView out) const {
  const dev_t device = local_device_;
  if (device == 0) return false;
  // O_PATH reaches no filesystem's own open, so it is safe whatever is mounted there by now.
  const Descriptor root = open_from_cache(AT_FDCWD, path_, O_PATH | O_DIRECTORY, 0);
  if (!root || device_of(root.get()) != device) return false;
  const Descriptor file = open_from_cache(root.get(), name, O_RDONLY | O_NONBLOCK, RESOLVE_NO_XDEV);
  return file && poll_range(file.get(), offset, out);
}

}  // namespace strewfs
