#include "jobs/export/destination.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "base/error.h"
#include "base/wire.h"

namespace strewfs {

std::uint64_t ExportDestination::version_of(const ExportItem& item) const {
  const Inode& inode = item.inode;
  return ledger_.digest_of(to_wire(item.id, inode.changed, inode.modified, inode.size_bytes));
}

std::optional<Occupant> ExportDestination::find_occupant(int directory,
                                                         const std::string& name) const {
  const std::optional<ExportLedger::Status> found = ExportLedger::look_at(directory, name);
  if (!found) return std::nullopt;
  return Occupant{*found, ledger_.version_of(*found)};
}

void ExportDestination::displace(const ExportItem& item, const std::function<void()>& step) {
  const std::optional<Occupant> old = find_occupant(item.directory, item.name);
  if (old && !old->version) refuse_occupant();
  const Descriptor held = old ? open_beneath(item.directory, item.name, O_PATH) : Descriptor();
  step();
  if (old) ledger_.note(held.get(), "", *old->version);  // it may have other names
}

void ExportDestination::make_room(const ExportItem& item) {
  const std::optional<Occupant> old = find_occupant(item.directory, item.name);
  if (!old) return;
  displace(item, [&] {
    check_call(unlinkat(item.directory, item.name.c_str(),
                        S_ISDIR(old->status.stx_mode) ? AT_REMOVEDIR : 0),
               "cannot remove what an earlier run put under its name");
  });
}

void check_call(int result, std::string_view action) {
  if (result != 0) fail_errno(action);
}

bool has_nul(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

Descriptor open_beneath(int directory, const std::string& name, int flags) {
  Descriptor file(openat(directory, name.c_str(), flags | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file) fail_errno("cannot open it in the destination");
  return file;
}

void refuse_occupant() {
  fail(Fault::kFailed, "something else has its name in the destination; it is left");
}

void set_owner_mode_and_times(const Inode& inode, int directory, const std::string& name) {
  // Only root may give files away, and without its owner a file must not run as anyone.
  const bool has_owner =
      fchownat(directory, name.c_str(), inode.uid, inode.gid, AT_SYMLINK_NOFOLLOW) == 0;
  if (!S_ISLNK(inode.mode)) {
    const mode_t kept = has_owner || S_ISDIR(inode.mode) ? ALLPERMS : ACCESSPERMS | S_ISVTX;
    check_call(fchmodat(directory, name.c_str(), inode.mode & kept, AT_SYMLINK_NOFOLLOW),
               "cannot set its mode");
  }
  const std::array<timespec, 2> times = {{{inode.accessed.seconds, inode.accessed.nanoseconds},
                                          {inode.modified.seconds, inode.modified.nanoseconds}}};
  check_call(utimensat(directory, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW),
             "cannot set its times");
}

}  // namespace strewfs
