#pragma once

#include <cstdint>

namespace strewfs {

// How a config's `memory` is divided. Some is left for the program itself, its threads and what the
// allocator keeps, so that `memory` bounds the whole process.
struct MemoryBudget {
  explicit MemoryBudget(std::uint64_t memory_bytes);

  // Has the process give back what it has freed, beyond what the budget can spare.
  void apply_to_allocators() const;

  std::uint64_t upload_bytes;         // stripes on their way out, and their shares
  std::uint64_t read_bytes;           // read-ahead, and reads under way
  std::uint64_t catalog_bytes;        // SQLite's cache
  std::uint64_t change_bytes;         // uncommitted records; as much again may be on its way
  std::uint64_t waiting_write_bytes;  // the kernel's requests that wait for room
};

}  // namespace strewfs
