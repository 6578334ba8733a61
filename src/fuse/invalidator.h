#pragma once

#include <atomic>
#include <memory>

#include "fs/vfs.h"
#include "fuse/libfuse.h"
#include "fuse/page_primer.h"

namespace strewfs {

// Makes the kernel drop what has changed behind its back. It has its own thread,
// since the kernel first waits for the requests that are under way on a file.
class Invalidator {
 public:
  Invalidator(Vfs& vfs, fuse_session* session, PagePrimer& primer);
  // The session must be answered until `is_busy` is false.
  ~Invalidator();

  // No invalidation starts after this.
  void stop();
  bool is_busy() const { return jobs_ > 0; }
  void await_idle(Duration timeout) const;
  // At once, on the caller's thread: the kernel waits for nothing to do this.
  void drop_attributes(InodeId id);

 private:
  void invalidate(const Stale& stale);

  Vfs& vfs_;
  fuse_session* session_;
  PagePrimer& primer_;
  std::atomic<bool> stopped_ = false;
  std::atomic<int> jobs_ = 0;
  std::unique_ptr<Executor> thread_;
};

}  // namespace strewfs
