#include "base/spare_memory.h"

#include <sys/mman.h>

#include <array>
#include <new>

#include "base/bytes.h"
#include "base/mutex.h"

namespace strewfs {
namespace {

// Too small for a stack or a stripe to take it from whoever it was let go for.
constexpr std::size_t kSparePieceBytes = 256 * kKiB;
constexpr std::size_t kFreeAfterRefusalBytes = 4 * kMiB;

struct SpareMemory {
  Mutex mutex;
  std::array<void*, 64> pieces GUARDED_BY(mutex){};
  std::size_t count GUARDED_BY(mutex) = 0;
};

SpareMemory& spare_memory() {
  static SpareMemory spare;  // has no destructor to run, so abandoned threads may still use it
  return spare;
}

void* map_untouched(std::size_t size_bytes) {
  return mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

bool is_free(std::size_t size_bytes) {
  void* room = map_untouched(size_bytes);
  return room != MAP_FAILED && munmap(room, size_bytes) == 0;
}

bool let_one_piece_go() {
  SpareMemory& spare = spare_memory();
  const Lock lock(spare.mutex);
  if (spare.count == 0) return false;
  munmap(spare.pieces.at(--spare.count), kSparePieceBytes);
  return true;
}

void help_failed_new() {
  if (!let_one_piece_go()) throw std::bad_alloc();
}

}  // namespace

bool keep_spare_memory() {
  SpareMemory& spare = spare_memory();
  const Lock lock(spare.mutex);
  if (spare.count == 0) std::set_new_handler(help_failed_new);
  if (spare.count == spare.pieces.size()) return true;
  const std::size_t lacking_bytes = (spare.pieces.size() - spare.count) * kSparePieceBytes;
  if (!is_free(lacking_bytes + kFreeAfterRefusalBytes)) return false;
  while (spare.count < spare.pieces.size()) {
    void* piece = map_untouched(kSparePieceBytes);
    if (piece == MAP_FAILED) return false;
    spare.pieces.at(spare.count++) = piece;
  }
  return true;
}

bool use_spare_memory() {
  while (!is_free(kFreeAfterRefusalBytes)) {
    if (!let_one_piece_go()) return false;
  }
  return true;
}

}  // namespace strewfs
