#include "fuse/mount_options.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace strewfs {
namespace {

constexpr auto kPassedOn =
    std::to_array<std::string_view>({"ro", "allow_other", "allow_root", "auto_unmount", "dev",
                                     "nodev", "suid", "nosuid", "exec", "noexec", "sync", "async"});

// What fstab lines say to mount(8) or systemd, and what a mount does in any case.
constexpr auto kIgnored = std::to_array<std::string_view>({"",
                                                           "rw",
                                                           "defaults",
                                                           "auto",
                                                           "noauto",
                                                           "user",
                                                           "users",
                                                           "nouser",
                                                           "owner",
                                                           "group",
                                                           "nofail",
                                                           "_netdev",
                                                           "atime",
                                                           "noatime",
                                                           "diratime",
                                                           "nodiratime",
                                                           "relatime",
                                                           "norelatime",
                                                           "strictatime",
                                                           "nostrictatime",
                                                           "lazytime",
                                                           "nolazytime",
                                                           "iversion",
                                                           "noiversion",
                                                           "nomand",
                                                           "silent",
                                                           "loud",
                                                           "nonempty",
                                                           "default_permissions"});
constexpr auto kIgnoredPrefixes =
    std::to_array<std::string_view>({"x-", "X-", "comment=", "user="});

bool is_passed_on(std::string_view option) {
  return std::ranges::find(kPassedOn, option) != kPassedOn.end();
}

bool is_ignored(std::string_view option) {
  return std::ranges::find(kIgnored, option) != kIgnored.end() ||
         std::ranges::any_of(kIgnoredPrefixes,
                             [&](std::string_view prefix) { return option.starts_with(prefix); });
}

// So that a comma in a path cannot start another option.
std::string escape(std::string_view value) {
  std::string escaped;
  for (const char letter : value) {
    if (letter == ',' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return escaped;
}

}  // namespace

void check_mount_options(const std::vector<std::string>& options) {
  for (const std::string& option : options) {
    if (is_passed_on(option) || is_ignored(option)) continue;
    fail(Fault::kUsage, "unknown mount option \"{}\"; remove it, or use one of: {}",
         printable(option), join({kPassedOn.begin(), kPassedOn.end()}, ", "));
  }
}

std::string libfuse_options(const SessionOptions& options) {
  check_mount_options(options.options);
  std::vector<std::string> all{"subtype=strewfs", "default_permissions", "noatime"};
  if (!options.source.empty()) all.push_back("fsname=" + escape(options.source));
  if (options.read_only) all.emplace_back("ro");
  std::ranges::copy_if(options.options, std::back_inserter(all), is_passed_on);
  return join(all, ",");
}

}  // namespace strewfs
