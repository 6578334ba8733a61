#pragma once

#include <functional>
#include <optional>

#include "base/bytes.h"
#include "fs/posix.h"
#include "stripe/write/uploader.h"

namespace strewfs {

// The modes of fallocate(2). None reserves space: every write goes to a new place.
enum class Allocation : std::uint8_t { kExtend, kKeepSize, kPunchHole, kZeroAndExtend };

enum class Seek : bool { kData, kHole };

// Changes what regular files hold, and never reads a backend to do so. Thread-safe.
class Contents {
 public:
  Contents(Tree& tree, OpenFiles& files) : tree_(tree), files_(files) {}

  // All or nothing. Waits while too much is on its way to the backends, or the journal is full.
  void write(InodeId id, std::uint64_t offset, ByteView bytes, HandleId handle = HandleId::kNone);
  // Its two halves, for a caller that may give up after the wait. `fetch_bytes` is called once
  // there is room, and its failure counts as the write's.
  Admission wait_for_room(InodeId id, std::uint64_t size_bytes,
                          const std::function<void()>& fetch_bytes = {});
  void write_at_once(InodeId id, std::uint64_t offset, ByteView bytes, HandleId handle);
  void allocate(InodeId id, Range range, Allocation allocation);

  // Copies by sharing extents. Returns how many bytes, which may be fewer than asked and is 0 only
  // at the end of the source; or nothing if the bytes are not stored as the target's policy asks.
  std::optional<std::uint64_t> clone(InodeId source, Range range, InodeId target,
                                     std::uint64_t target_offset,
                                     HandleId handle = HandleId::kNone);

  // As lseek(2), with nothing for ENXIO.
  std::optional<std::uint64_t> seek(InodeId id, std::uint64_t offset, Seek wanted);

  // Returns once every change to the volume so far is durable, not only those to `id`.
  void sync(InodeId id, HandleId handle = HandleId::kNone);

 private:
  Tree& tree_;
  OpenFiles& files_;
};

}  // namespace strewfs
