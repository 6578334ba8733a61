#include "fuse/mount.h"

#include "base/log.h"

namespace strewfs {

void reply_failure(fuse_req_t request, const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  // An errno cannot carry the cause, so the log does.
  if (error == nullptr || error->fault() != Fault::kPosix) log::error("{}", failure.what());
  fuse_reply_err(request, error != nullptr ? error->to_errno() : EIO);
}

void open_handle(Mount& mount, InodeId id, fuse_file_info& file) {
  const bool writes = (file.flags & O_ACCMODE) != O_RDONLY || (file.flags & O_TRUNC) != 0;
  if (writes) {
    mount.primer->rule_out(id);
  } else {
    mount.primer->prime(id);
    mount.activity.note_opened();
  }
  file.fh =
      static_cast<std::uint64_t>(writes ? mount.vfs.files().open_for_writing(id) : HandleId::kNone);
  // Never direct_io, though it is faster: a program that reads the file as it grows would be given
  // zeros from the end of a page that the kernel had cached before the write.
  file.keep_cache = 1;
  file.noflush = writes ? 0 : 1;
}

void close_handle(Mount& mount, const fuse_file_info& file) {
  const HandleId handle = handle_of(&file);
  handle == HandleId::kNone ? mount.activity.note_closed() : mount.vfs.files().release(handle);
}

}  // namespace strewfs
