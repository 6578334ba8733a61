#pragma once

#include "base/mutex.h"
#include "fs/vfs.h"
#include "fuse/libfuse.h"

namespace strewfs {

// Gives the kernel a small file's pages while it opens the file, if read-ahead has them in memory.
// That spares a request for the read, and one for the attributes, which the kernel distrusts after
// every read.
//
// The kernel takes such pages unchecked, so they must never arrive after a change to the file.
// Hence only a file's first use primes it, while the kernel has no pages of it and nobody has it
// open; and every later use, and every invalidation, first waits for a priming that is under way.
// Priming waits for no backend and no other request. Thread-safe.
class PagePrimer {
 public:
  PagePrimer(Vfs& vfs, fuse_session* session) : vfs_(vfs), session_(session) {}

  // Call this before answering an `open` for reading.
  void prime(InodeId id);
  // Call this before any other `open`, and before a truncation.
  void rule_out(InodeId id);
  // Call this after a change that the kernel has not made, and before telling it.
  void await_idle();

 private:
  Vfs& vfs_;
  fuse_session* session_;
  Mutex priming_;
};

}  // namespace strewfs
