#pragma once

#include <sys/statvfs.h>

#include <optional>
#include <string>

#include "fs/posix.h"

namespace strewfs {

struct AttributeChange {
  std::optional<std::uint32_t> permissions;  // the bits of the type are ignored
  std::optional<std::uint32_t> uid;
  std::optional<std::uint32_t> gid;
  std::optional<std::uint64_t> size_bytes;
  std::optional<timespec> accessed;  // UTIME_NOW means what it does to utimensat(2)
  std::optional<timespec> modified;
  std::uint32_t cleared_permissions = 0;  // of whichever the file has by then

  ChangeKind kind() const { return size_bytes == 0 ? ChangeKind::kDeletion : ChangeKind::kAny; }
};

// What is known of a file besides its names and bytes. Never waits for a backend, unless a change
// has to wait for a commit. Thread-safe.
class Attributes {
 public:
  Attributes(Tree& tree, OpenFiles& files) : tree_(tree), files_(files) {}

  Stat get(InodeId id);
  Stat set(InodeId id, const AttributeChange& change, HandleId handle = HandleId::kNone);
  std::string link_target(InodeId id);

  // Of the whole volume.
  struct statvfs usage();

 private:
  Tree& tree_;
  OpenFiles& files_;
};

}  // namespace strewfs
