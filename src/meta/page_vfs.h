#pragma once

#include <sqlite3.h>

#include <string>

#include "meta/page_file.h"

namespace strewfs {

// Shows a PageFile to SQLite as the one file of a "VFS". It offers no journal and no locks.
class PageVfs {
 public:
  explicit PageVfs(PageFile& pages);
  PageVfs(const PageVfs&) = delete;
  PageVfs& operator=(const PageVfs&) = delete;
  ~PageVfs();

  const char* name() const { return name_.c_str(); }
  // Why a read or write failed, since SQLite passes on only a code.
  const std::string& last_failure() const { return last_failure_; }

 private:
  struct File;
  static int open(sqlite3_vfs* vfs, const char* name, sqlite3_file* file, int flags, int* granted);

  PageFile& pages_;
  std::string name_;
  std::string last_failure_;
  sqlite3_vfs vfs_;
};

}  // namespace strewfs
