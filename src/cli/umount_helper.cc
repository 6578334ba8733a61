#include "cli/umount_helper.h"

#include <poll.h>
#include <spawn.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <future>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/mount_table.h"
#include "base/text.h"
#include "cli/mounts.h"
#include "control/protocol.h"

namespace strewfs {
namespace {

constexpr int kUmountFailed = 32;  // as in umount(8)

// With -i, umount calls no helper. It takes the same flags, and keeps its own table up to date.
int run_plain_umount(std::vector<std::string> words) {
  words.insert(words.begin(), {"umount", "-i"});
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  errno = posix_spawn(&child, "/bin/umount", nullptr, nullptr, arguments.data(), environ);
  if (errno != 0 || waitpid(child, &status, 0) != child) fail_errno("cannot run /bin/umount");
  return WIFEXITED(status) ? WEXITSTATUS(status) : kUmountFailed;
}

unsigned number_option(const MountedFilesystem& mount, std::string_view prefix) {
  unsigned number = 0;
  for (const std::string_view option : split(mount.options, ',')) {
    if (option.starts_with(prefix)) {
      std::from_chars(option.begin() + prefix.size(), option.end(), number);
    }
  }
  return number;
}

// Without allow_other, the kernel lets nobody but its owner into a mount, not even root. The bare
// system calls change this thread alone, where libc's would change them all.
void act_as_owner_of(const std::string& mount_point) {
  const std::vector<MountedFilesystem> table = read_mount_table();
  const MountedFilesystem* mount = mount_holding(table, mount_point);
  if (geteuid() != 0 || mount == nullptr) return;
  const unsigned user = number_option(*mount, "user_id=");
  const unsigned group = number_option(*mount, "group_id=");
  if (syscall(SYS_setresgid, group, group, group) != 0 ||
      syscall(SYS_setresuid, user, user, user) != 0) {
    fail_errno("cannot act as the owner of " + mount_point);
  }
}

// What must be taken from a mount while it is there, to see its daemon out afterwards.
struct Farewell {
  Connection exit;     // answers when the daemon has let go
  Connection control;  // for a daemon that stays
  Descriptor watcher;  // hears IN_UNMOUNT when the filesystem's last mount goes
};

Farewell prepare_farewell(const std::string& mount_point) {
  act_as_owner_of(mount_point);
  Farewell farewell{connect_to_mount(mount_point), connect_to_mount(mount_point),
                    Descriptor(inotify_init1(IN_CLOEXEC))};
  if (inotify_add_watch(farewell.watcher.get(), mount_point.c_str(), IN_UNMOUNT) < 0) {
    farewell.watcher = Descriptor();  // poll ignores it, so the daemon counts as staying
  }
  send_request(farewell.exit, {{"command", "await-exit"}});
  await_answer(farewell.exit);
  return farewell;
}

// The mount is gone, so only a loss fails the command.
int see_daemon_out(Farewell& farewell, const std::string& mount_point) {
  constexpr int kTimeoutMilliseconds = 1000;
  pollfd events{.fd = farewell.watcher.get(), .events = POLLIN};
  if (poll(&events, 1, kTimeoutMilliseconds) == 0) {
    try {
      send_request(farewell.control, {{"command", "sync"}});
      await_answer(farewell.control);
      return 0;
    } catch (const Error& error) {
      if (poll(&events, 1, 0) == 0) {
        log::error(
            "{} is unmounted, but not everything is stored: {}; its daemon keeps trying, for the "
            "bind mount or container that still holds the volume",
            mount_point, error.what());
        return kUmountFailed;
      }
    }
  }
  try {
    await_answer(farewell.exit);
    return 0;
  } catch (const Error& error) {
    const bool is_kept = error.fault() == Fault::kUnavailable;
    log::write(is_kept ? log::Level::kWarning : log::Level::kError,
               fmt::format("{} is unmounted, but {}", mount_point, error.what()));
    return is_kept ? 0 : kUmountFailed;
  }
}

}  // namespace

bool is_umount_helper(std::string_view program) {
  return program.substr(program.rfind('/') + 1) == "umount.fuse.strewfs";
}

int run_umount_helper(const std::vector<std::string>& arguments) {
  if (arguments.empty() || !arguments.front().starts_with('/')) {
    fail(Fault::kUsage, "umount.fuse.strewfs is for umount(8) to run; use `umount DIR`");
  }
  // -l and -f are the way out when a daemon hangs, so they must not touch it. -N is for a mount
  // that this process cannot see.
  const bool must_not_wait = std::ranges::any_of(arguments, [](const std::string& word) {
    return word == "-l" || word == "-f" || word == "-N";
  });
  const std::string& mount_point = arguments.front();
  std::optional<Farewell> farewell;
  try {
    if (!must_not_wait) {
      farewell.emplace(std::async(std::launch::async, prepare_farewell, mount_point).get());
    }
  } catch (const Error& error) {
    log::warning("not waiting for anything to be stored: {}", error.what());
  }
  const int code = run_plain_umount(arguments);
  return code == 0 && farewell ? see_daemon_out(*farewell, mount_point) : code;
}

// Any option would do. This one is true, and has systemd unmount before it stops the network.
UmountHook::UmountHook(const std::string& source, std::string mount_point)
    : mount_point_(std::move(mount_point)) {
  remove_userspace_options(mount_point_);  // of a daemon that was killed
  add_userspace_options(source, mount_point_, "_netdev");
}

UmountHook::~UmountHook() {
  // After a lazy unmount, the place may have a new mount already.
  if (find_mount_point(mount_point_) != mount_point_) remove_userspace_options(mount_point_);
}

}  // namespace strewfs
