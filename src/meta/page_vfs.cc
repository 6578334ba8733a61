#include "meta/page_vfs.h"

#include <fmt/format.h>

#include <array>

#include "base/error.h"

namespace strewfs {
namespace {

// This is what starts SQLite. By itself it would count its memory, under one lock for all threads.
const sqlite3_vfs& default_vfs() {
  [[maybe_unused]] static const int configured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  return *sqlite3_vfs_find(nullptr);
}

}  // namespace

struct PageVfs::File {
  static constexpr sqlite3_int64 kPageSize = PageFile::kPageSize;

  sqlite3_file base;
  PageVfs* owner;

  // Exceptions must not pass through SQLite.
  template <typename Action>
  static int guarded(sqlite3_file* file, Action action) {
    PageVfs& owner = *reinterpret_cast<File*>(file)->owner;
    try {
      action(owner.pages_);
      return SQLITE_OK;
    } catch (const std::exception& failure) {
      owner.last_failure_ = failure.what();
      return SQLITE_IOERR;
    }
  }

  static int read(sqlite3_file* file, void* data, int size, sqlite3_int64 offset) {
    return guarded(file, [&](PageFile& pages) {
      const MutableByteView out(static_cast<std::uint8_t*>(data), size);
      if (size == kPageSize) {
        pages.read(offset / kPageSize, out);
        return;
      }
      std::array<std::uint8_t, kPageSize> page{};  // SQLite reads its header alone
      pages.read(offset / kPageSize, page);
      copy_bytes(ByteView(page).subspan(offset % kPageSize, size), out);
    });
  }

  static int write(sqlite3_file* file, const void* data, int size, sqlite3_int64 offset) {
    return guarded(file, [&](PageFile& pages) {
      pages.write(offset / kPageSize, ByteView(static_cast<const std::uint8_t*>(data), size));
    });
  }

  static int truncate(sqlite3_file* file, sqlite3_int64 size) {
    return guarded(file, [&](PageFile& pages) { pages.truncate(size / kPageSize); });
  }

  static int measure(sqlite3_file* file, sqlite3_int64* size) {
    return guarded(file, [&](PageFile& pages) {
      *size = static_cast<sqlite3_int64>(pages.page_count()) * kPageSize;
    });
  }
};

int PageVfs::open(sqlite3_vfs* vfs, const char* /*name*/, sqlite3_file* file, int flags,
                  int* granted) {
  static const sqlite3_io_methods methods = {
      .iVersion = 1,
      .xClose = [](sqlite3_file*) { return SQLITE_OK; },
      .xRead = File::read,
      .xWrite = File::write,
      .xTruncate = File::truncate,
      .xSync = [](sqlite3_file*, int) { return SQLITE_OK; },
      .xFileSize = File::measure,
      .xLock = [](sqlite3_file*, int) { return SQLITE_OK; },
      .xUnlock = [](sqlite3_file*, int) { return SQLITE_OK; },
      .xCheckReservedLock = [](sqlite3_file*, int* held) { return *held = 0; },
      .xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; },
      .xSectorSize = [](sqlite3_file*) { return static_cast<int>(File::kPageSize); },
      .xDeviceCharacteristics = [](sqlite3_file*) { return 0; },
  };
  file->pMethods = nullptr;
  if ((flags & SQLITE_OPEN_MAIN_DB) == 0) return SQLITE_CANTOPEN;
  *reinterpret_cast<File*>(file) = {{&methods}, static_cast<PageVfs*>(vfs->pAppData)};
  if (granted != nullptr) *granted = flags;
  return SQLITE_OK;
}

PageVfs::PageVfs(PageFile& pages)
    : pages_(pages), name_(fmt::format("strewfs-{}", fmt::ptr(this))), vfs_(default_vfs()) {
  vfs_.szOsFile = sizeof(File);
  vfs_.zName = name();
  vfs_.pAppData = this;
  vfs_.xOpen = open;
  vfs_.xDelete = [](sqlite3_vfs*, const char*, int) { return SQLITE_OK; };
  vfs_.xAccess = [](sqlite3_vfs*, const char*, int, int* exists) { return *exists = 0; };
  vfs_.xFullPathname = [](sqlite3_vfs*, const char* name, int size, char* out) {
    sqlite3_snprintf(size, out, "%s", name);
    return SQLITE_OK;
  };
  sqlite3_vfs_register(&vfs_, 0);
}

PageVfs::~PageVfs() {
  sqlite3_vfs_unregister(&vfs_);
}

}  // namespace strewfs
