#include "base/mount_table.h"

#include <libmount.h>

#include "base/error.h"
#include "base/handle.h"

namespace strewfs {
namespace {

std::string text_or_empty(const char* text) {
  return text != nullptr ? text : "";
}

// Adds `added`, or else removes the entry of `removed_point`.
bool update_userspace_table(libmnt_fs* added, const char* removed_point) {
  const Handle<libmnt_update, mnt_free_update> update(mnt_new_update());
  return update && mnt_update_set_fs(update.get(), 0, removed_point, added) == 0 &&
         mnt_update_table(update.get(), nullptr) == 0;
}

}  // namespace

std::vector<MountedFilesystem> read_mount_table() {
  const Handle<libmnt_table, mnt_unref_table> table(
      mnt_new_table_from_file("/proc/self/mountinfo"));
  const Handle<libmnt_iter, mnt_free_iter> position(mnt_new_iter(MNT_ITER_FORWARD));
  if (!table || !position) fail_errno("cannot read /proc/self/mountinfo");
  std::vector<MountedFilesystem> mounts;
  for (libmnt_fs* entry = nullptr; mnt_table_next_fs(table.get(), position.get(), &entry) == 0;) {
    mounts.push_back({.point = text_or_empty(mnt_fs_get_target(entry)),
                      .source = text_or_empty(mnt_fs_get_source(entry)),
                      .type = text_or_empty(mnt_fs_get_fstype(entry)),
                      .device = mnt_fs_get_devno(entry),
                      .root = text_or_empty(mnt_fs_get_root(entry)),
                      .options = text_or_empty(mnt_fs_get_fs_options(entry))});
  }
  return mounts;
}

const MountedFilesystem* mount_holding(const std::vector<MountedFilesystem>& table,
                                       const std::string& path) {
  const MountedFilesystem* nearest = nullptr;
  for (const MountedFilesystem& mount : table) {
    const bool holds = mount.point == "/" || (path + '/').starts_with(mount.point + '/');
    if (holds && (nearest == nullptr || mount.point.size() >= nearest->point.size())) {
      nearest = &mount;
    }
  }
  return nearest;
}

bool add_userspace_options(const std::string& source, const std::string& point,
                           const std::string& options) {
  const Handle<libmnt_fs, mnt_unref_fs> entry(mnt_new_fs());
  return entry && mnt_fs_set_source(entry.get(), source.c_str()) == 0 &&
         mnt_fs_set_target(entry.get(), point.c_str()) == 0 &&
         mnt_fs_set_options(entry.get(), options.c_str()) == 0 &&
         update_userspace_table(entry.get(), nullptr);
}

bool remove_userspace_options(const std::string& point) {
  return update_userspace_table(nullptr, point.c_str());
}

}  // namespace strewfs
