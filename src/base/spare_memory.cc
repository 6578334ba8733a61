#include "base/spare_memory.h"

#include <sys/mman.h>

#include <array>
#include <mutex>
#include <new>

#include "base/bytes.h"

namespace strewfs {
namespace {

// Too small for a stack or a stripe to take it from whoever it was let go for.
constexpr std::size_t kSparePieceBytes = 256 * kKiB;

struct SpareMemory {
  std::mutex mutex;
  std::array<void*, 64> pieces{};
  std::size_t count = 0;
};

SpareMemory& spare_memory() {
  static SpareMemory spare;  // has no destructor to run, so abandoned threads may still use it
  return spare;
}

void let_one_piece_go() {
  SpareMemory& spare = spare_memory();
  const std::scoped_lock lock(spare.mutex);
  if (spare.count == 0) throw std::bad_alloc();
  munmap(spare.pieces.at(--spare.count), kSparePieceBytes);
}

}  // namespace

void keep_spare_memory() {
  SpareMemory& spare = spare_memory();
  const std::scoped_lock lock(spare.mutex);
  if (spare.count == 0) std::set_new_handler(let_one_piece_go);
  while (spare.count < spare.pieces.size()) {
    void* piece =
        mmap(nullptr, kSparePieceBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (piece == MAP_FAILED) return;
    spare.pieces.at(spare.count++) = piece;
  }
}

bool make_room_for(std::size_t size_bytes) {
  void* room = operator new(size_bytes, std::nothrow);
  const bool is_made = room != nullptr;
  operator delete(room);
  return is_made;
}

}  // namespace strewfs
