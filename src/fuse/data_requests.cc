// The requests that read, write and sync what files hold.
#include <linux/falloc.h>
#include <unistd.h>

#include "base/buffer.h"
#include "fuse/mount.h"

namespace strewfs {
namespace {

// The filesystem keeps no state for an open file, since a lookup holds it. Told ENOSYS once, the
// kernel opens and closes files by itself, and keeps their pages and listings between opens.
template <bool Mount::* kKernelOpensAlone>
void on_open(fuse_req_t request, fuse_ino_t /*inode*/, fuse_file_info* file) {
  if (mount_of(request).*kKernelOpensAlone) {
    fuse_reply_err(request, ENOSYS);
  } else {
    file->keep_cache = 1;
    fuse_reply_open(request, file);
  }
}

void on_read(fuse_req_t request, fuse_ino_t inode, std::size_t size_bytes, off_t offset,
             fuse_file_info* /*file*/) {
  mount_of(request).reads.run([=] {
    answer(request, [&](Mount& mount) {
      const Buffer buffer(size_bytes);
      const std::size_t got = mount.vfs.reader().read(InodeId{inode}, offset, buffer.view());
      fuse_reply_buf(request, reinterpret_cast<const char*>(buffer.data()), got);
    });
  });
}

template <typename Reply>
void reply_once_committed(fuse_req_t request, Reply reply) {
  mount_of(request).commits.run([=] {
    answer(request, [&](Mount& mount) {
      mount.vfs.contents().sync();
      reply();
    });
  });
}

void on_write(fuse_req_t request, fuse_ino_t inode, const char* bytes, std::size_t size_bytes,
              off_t offset, fuse_file_info* file) {
  answer(request, [&](Mount& mount) {
    mount.vfs.contents().write(InodeId{inode}, offset, as_bytes({bytes, size_bytes}));
    if ((file->flags & O_DSYNC) != 0) {  // O_SYNC includes it
      reply_once_committed(request, [=] { fuse_reply_write(request, size_bytes); });
    } else {
      fuse_reply_write(request, size_bytes);
    }
  });
}

void on_fsync(fuse_req_t request, fuse_ino_t /*inode*/, int /*data_only*/,
              fuse_file_info* /*file*/) {
  reply_once_committed(request, [=] { fuse_reply_err(request, 0); });
}

Allocation allocation_of(int mode) {
  switch (mode) {
    case 0:
      return Allocation::kExtend;
    case FALLOC_FL_KEEP_SIZE:
      return Allocation::kKeepSize;
    case FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE:
    case FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE:
      return Allocation::kPunchHole;
    case FALLOC_FL_ZERO_RANGE:
      return Allocation::kZeroAndExtend;
    default:
      refuse(EOPNOTSUPP);
  }
}

void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t size_bytes,
                  fuse_file_info* /*file*/) {
  answer(request, [&](Mount& mount) {
    const Range range{static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(size_bytes)};
    mount.vfs.contents().allocate(InodeId{inode}, range, allocation_of(mode));
    fuse_reply_err(request, 0);
  });
}

void on_lseek(fuse_req_t request, fuse_ino_t inode, off_t offset, int whence,
              fuse_file_info* /*file*/) {
  answer(request, [&](Mount& mount) {
    if (whence != SEEK_DATA && whence != SEEK_HOLE) refuse(EINVAL);
    const Seek wanted = whence == SEEK_DATA ? Seek::kData : Seek::kHole;
    if (const auto found = mount.vfs.contents().seek(InodeId{inode}, offset, wanted)) {
      fuse_reply_lseek(request, static_cast<off_t>(*found));
    } else {
      fuse_reply_err(request, ENXIO);
    }
  });
}

void on_copy_file_range(fuse_req_t request, fuse_ino_t from, off_t from_offset,
                        fuse_file_info* /*from_file*/, fuse_ino_t to, off_t to_offset,
                        fuse_file_info* /*to_file*/, std::size_t size_bytes, int flags) {
  answer(request, [&](Mount& mount) {
    if (flags != 0) refuse(EINVAL);
    const Range range{static_cast<std::uint64_t>(from_offset), size_bytes};
    if (const auto shared =
            mount.vfs.contents().share(InodeId{from}, range, InodeId{to}, to_offset)) {
      fuse_reply_write(request, *shared);
    } else {
      fuse_reply_err(request, EXDEV);  // the kernel then reads and writes the bytes
    }
  });
}

}  // namespace

// Without a flush handler the kernel stops asking, and without lock handlers it keeps locks itself.
void add_data_requests(fuse_lowlevel_ops& requests) {
  requests.open = on_open<&Mount::kernel_opens_files>;
  requests.opendir = on_open<&Mount::kernel_opens_directories>;
  requests.read = on_read;
  requests.write = on_write;
  requests.fsync = on_fsync;
  requests.fsyncdir = on_fsync;
  requests.fallocate = on_fallocate;
  requests.lseek = on_lseek;
  requests.copy_file_range = on_copy_file_range;
}

}  // namespace strewfs
