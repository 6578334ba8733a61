#pragma once

#include <sys/statvfs.h>

#include <optional>
#include <string>

#include "vfs/posix.h"

namespace strewfs {

struct AttributeChange {
  std::optional<std::uint32_t> permissions;  // the bits of the type are ignored
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint64_t> size_bytes;
  std::optional<timespec> accessed;  // UTIME_NOW means what it does to utimensat(2)
  std::optional<timespec> modified;
};

// What is known of a file besides its names and bytes. Never waits for a backend, unless a change
// has to wait for a commit. Thread-safe.
class Attributes {
 public:
  explicit Attributes(Tree& tree) : tree_(tree) {}

  Stat get(InodeId id);
  Stat set(InodeId id, const AttributeChange& change);
  std::string link_target(InodeId id);

  // Of the whole volume.
  struct statvfs usage();

 private:
  Tree& tree_;
};

}  // namespace strewfs
