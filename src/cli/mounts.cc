#include "cli/mounts.h"

#include <mntent.h>
#include <poll.h>
#include <spawn.h>
#include <sys/inotify.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"
#include "base/handle.h"
#include "config/paths.h"
#include "fuse/session.h"

namespace strewfs {
namespace {

struct MountEntry {
  std::string point;
  std::string source;
  bool is_ours = false;
  bool is_read_only = false;
};

// Oldest first.
std::vector<MountEntry> list_mounts() {
  const Handle<FILE, endmntent> table(setmntent("/proc/self/mounts", "r"));
  if (!table) fail_errno("cannot read /proc/self/mounts");
  std::vector<MountEntry> mounts;
  mntent entry{};
  std::array<char, 4 * std::size_t{PATH_MAX}> strings{};
  while (getmntent_r(table.get(), &entry, strings.data(), strings.size()) != nullptr) {
    mounts.push_back({entry.mnt_dir, entry.mnt_fsname,
                      std::string_view(entry.mnt_type) == "fuse.strewfs",
                      hasmntopt(&entry, MNTOPT_RO) != nullptr});
  }
  return mounts;
}

std::optional<MountEntry> find_mount(const std::string& path) {
  MountEntry nearest;
  for (const MountEntry& mount : list_mounts()) {
    if (mount.point.size() >= nearest.point.size() && (path + "/").starts_with(mount.point + "/")) {
      nearest = mount;
    }
  }
  return nearest.is_ours ? std::optional(nearest) : std::nullopt;
}

}  // namespace

std::optional<std::string> find_mount_point(const std::string& path) {
  const std::optional<MountEntry> mount = find_mount(path);
  return mount ? std::optional(mount->point) : std::nullopt;
}

std::string config_of(const std::string& volume) {
  const std::string path = follow_links(volume);
  const std::optional<MountEntry> mount = find_mount(path);
  return mount && mount->point == path ? mount->source : volume;
}

bool is_dead_mount(const std::string& mount_point) {
  struct statvfs unused{};
  return statvfs(mount_point.c_str(), &unused) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

Connection connect_to_mount(const std::string& mount_point) {
  std::array<char, 128> address{};
  if (getxattr(mount_point.c_str(), std::string(kControlAttribute).c_str(), address.data(),
               address.size() - 1) < 0 &&
      errno != ENOTCONN) {
    fail_errno("cannot reach the daemon of " + mount_point);
  }
  std::optional<Connection> connection = connect_to(address.data());
  if (!connection) {
    fail(Fault::kFailed, "the daemon of {} has died; mount it again", mount_point);
  }
  return std::move(*connection);
}

std::optional<Connection> connect_to_mount_of(const std::string& config_path, bool read_only) {
  for (const MountEntry& mount : list_mounts()) {
    if (!mount.is_ours || mount.source != config_path || mount.is_read_only != read_only) continue;
    const std::optional<MountEntry> on_top = find_mount(mount.point);
    if (!on_top || on_top->source != config_path) continue;
    try {
      return connect_to_mount(mount.point);
    } catch (const Error&) {
      // It is dead, or another user's.
    }
  }
  return std::nullopt;
}

void detach_mount(const std::string& mount_point, bool lazily) {
  if (umount2(mount_point.c_str(), UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0) return;
  if (errno == EBUSY) {
    fail(Fault::kFailed, "{} is in use; leave it and close its files, then try again", mount_point);
  }
  if (errno != EPERM) fail_errno("cannot unmount " + mount_point);

  std::array<std::string, 4> words = {"fusermount3", lazily ? "-uz" : "-u", "--", mount_point};
  std::array<char*, 5> arguments = {words[0].data(), words[1].data(), words[2].data(),
                                    words[3].data(), nullptr};
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    fail(Fault::kFailed, "fusermount3 could not unmount {}", mount_point);
  }
}

// A watch keeps no mount busy, and hears IN_UNMOUNT when the last one goes.
bool end_mount(const std::string& mount_point) {
  constexpr int kTimeoutMilliseconds = 2000;
  const Descriptor watcher(inotify_init1(IN_CLOEXEC));
  const bool is_watched = inotify_add_watch(watcher.get(), mount_point.c_str(), IN_UNMOUNT) >= 0;
  detach_mount(mount_point, false);
  pollfd events{.fd = watcher.get(), .events = POLLIN};
  return !is_watched || poll(&events, 1, kTimeoutMilliseconds) != 0;
}

}  // namespace strewfs
