#pragma once

#include <sys/types.h>

#include <atomic>
#include <string>

#include "backends/backend.h"

namespace strewfs {

// Reads small ranges of a directory on a local disk with system calls that do not wait: paths are
// resolved from the kernel's cache alone, and the disk is polled for a moment. So a dead mount or
// disk cannot hold the caller. Thread-safe.
class PolledReader {
 public:
  explicit PolledReader(std::string path) : path_(std::move(path)) {}

  // Takes note of where an ordinary read has found the directory.
  void learn(int file);
  // False if it would have to wait, or for any failure.
  bool get(const ObjectName& name, std::uint64_t offset, MutableByteView out) const;

 private:
  const std::string path_;
  std::atomic<dev_t> local_device_ = 0;  // 0 unless the directory was seen on a local disk
};

}  // namespace strewfs
