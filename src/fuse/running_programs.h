// The files that the kernel has open to run them. It refuses to open such a file for writing
// before it asks us, but refuses O_RDONLY | O_TRUNC only after `open` would have truncated it.
#pragma once

#include <set>

#include "base/mutex.h"
#include "fs/vfs.h"

namespace strewfs {

class RunningPrograms {
 public:
  // Each takes the flags of the `open`.
  void note_opened(InodeId id, int flags) {
    if ((flags & kOpenedToRun) == 0) return;
    const Lock lock(mutex_);
    running_.insert(id);
  }

  void note_closed(InodeId id, int flags) {
    if ((flags & kOpenedToRun) == 0) return;
    const Lock lock(mutex_);
    running_.extract(id);
  }

  bool contains(InodeId id) {
    const Lock lock(mutex_);
    return running_.contains(id);
  }

 private:
  static constexpr int kOpenedToRun = 0x20;  // the kernel's __FMODE_EXEC

  Mutex mutex_;
  std::multiset<InodeId> running_ GUARDED_BY(mutex_);
};

}  // namespace strewfs
