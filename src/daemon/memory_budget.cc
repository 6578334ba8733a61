#include "daemon/memory_budget.h"

#include <malloc.h>

#include <algorithm>

#include "base/buffer.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kProgramBytes = 32 * kMiB;
// With less, stripes and commits would be too small to be worth their requests.
constexpr std::uint64_t kLeastWorkingBytes = 16 * kMiB;

// By itself malloc has eight arenas for each core, and each keeps what its threads have freed.
constexpr int kMallocArenas = 2;
// It would also raise this bar as it goes, and then keep the request buffers of ended threads.
constexpr int kLeastMappedBytes = kMiB;
constexpr int kMostFreeHeapBytes = 2 * kMiB;

// An eighth is left for the records that are being committed or merged, and for waiting threads.
std::uint64_t sixteenths(std::uint64_t memory_bytes, std::uint64_t count) {
  const std::uint64_t left_bytes = std::min(memory_bytes, kProgramBytes + (memory_bytes / 8));
  return std::max(memory_bytes - left_bytes, std::min(memory_bytes, kLeastWorkingBytes)) / 16 *
         count;
}

}  // namespace

MemoryBudget::MemoryBudget(std::uint64_t memory_bytes)
    : upload_bytes(sixteenths(memory_bytes, 7)),
      read_bytes(sixteenths(memory_bytes, 5)),
      catalog_bytes(sixteenths(memory_bytes, 3)),
      change_bytes(sixteenths(memory_bytes, 1)),
      waiting_write_bytes(sixteenths(memory_bytes, 1)) {}

void MemoryBudget::apply_to_allocators() const {
  mallopt(M_ARENA_MAX, kMallocArenas);
  mallopt(M_MMAP_THRESHOLD, kLeastMappedBytes);
  mallopt(M_TRIM_THRESHOLD, kMostFreeHeapBytes);
  // With no room beyond the stripes' own, each new buffer would push out one that is needed next.
  Buffer::recycle_within(upload_bytes + (read_bytes / 3));
}

}  // namespace strewfs
