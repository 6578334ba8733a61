#include "base/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <new>

#include "base/mutex.h"
#include "base/spare_memory.h"

namespace strewfs {
namespace {

constexpr std::size_t kLargeBytes = 128 * kKiB;
constexpr std::size_t kMaxIdleBytes = 48 * kMiB;
// So that the small buffers of reads are still recycled while stripes take up the limit.
constexpr std::size_t kLeastIdleBytes = 2 * kMiB;
constexpr std::size_t kVectorAlignment = 64;

// Sizes are rounded up by at most an eighth, so that near sizes share mappings.
std::size_t mapped_size(std::size_t size_bytes) {
  return round_up(size_bytes, std::bit_floor(size_bytes) / 8);
}

// Mappings that were given back, the newest first.
class IdleMappings {
 public:
  // Counts that much as in use. Null if the caller must map it; idle ones have then made way.
  std::uint8_t* take(std::size_t size_bytes) {
    const Lock lock(mutex_);
    used_bytes_ += size_bytes;
    const auto found = std::ranges::find(idle_, size_bytes, &MutableByteView::size);
    if (found == idle_.end()) {
      trim();
      return nullptr;
    }
    std::uint8_t* data = found->data();
    idle_bytes_ -= size_bytes;
    idle_.erase(found);
    return data;
  }

  void give(MutableByteView mapping) {
    const Lock lock(mutex_);
    used_bytes_ -= mapping.size();
    idle_.push_front(mapping);
    idle_bytes_ += mapping.size();
    trim();
  }

  void note_refused(std::size_t size_bytes) {
    const Lock lock(mutex_);
    used_bytes_ -= size_bytes;
  }

  void set_limit(std::size_t size_bytes) {
    const Lock lock(mutex_);
    limit_bytes_ = size_bytes;
  }

  // False if there were none.
  bool clear() {
    const Lock lock(mutex_);
    const bool had_some = !idle_.empty();
    trim_to(0);
    return had_some;
  }

 private:
  void trim() REQUIRES(mutex_) {
    const std::size_t room_bytes = limit_bytes_ - std::min(limit_bytes_, used_bytes_);
    trim_to(std::clamp(room_bytes, kLeastIdleBytes, kMaxIdleBytes));
  }

  void trim_to(std::size_t size_bytes) REQUIRES(mutex_) {
    for (; idle_bytes_ > size_bytes; idle_.pop_back()) {
      munmap(idle_.back().data(), idle_.back().size());
      idle_bytes_ -= idle_.back().size();
    }
  }

  Mutex mutex_;
  std::deque<MutableByteView> idle_ GUARDED_BY(mutex_);
  std::size_t idle_bytes_ GUARDED_BY(mutex_) = 0;
  std::size_t used_bytes_ GUARDED_BY(mutex_) = 0;
  std::size_t limit_bytes_ GUARDED_BY(mutex_) = SIZE_MAX;
};

IdleMappings& idle_mappings() {
  static auto* const mappings = new IdleMappings;  // part of the allocator, so it outlives main
  return *mappings;
}

// glibc's aligned allocation cannot reuse what it has freed while the slivers beside that are
// taken, so its heap grows by tens of MiB under many threads. The byte before the data says where
// it began.
std::uint8_t* allocate_small(std::size_t size_bytes) {
  auto* start = static_cast<std::uint8_t*>(operator new(size_bytes + kVectorAlignment));
  const std::size_t skip =
      kVectorAlignment - (reinterpret_cast<std::uintptr_t>(start) % kVectorAlignment);
  start[skip - 1] = skip;
  return start + skip;
}

std::uint8_t* allocate(std::size_t size_bytes) {
  if (size_bytes < kLargeBytes) return allocate_small(size_bytes);
  const std::size_t mapped_bytes = mapped_size(size_bytes);
  if (std::uint8_t* recycled = idle_mappings().take(mapped_bytes)) return recycled;
  do {
    if (!keep_spare_memory()) continue;
    void* data =
        mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data != MAP_FAILED) return static_cast<std::uint8_t*>(data);
  } while (idle_mappings().clear());
  idle_mappings().note_refused(mapped_bytes);
  use_spare_memory();
  throw std::bad_alloc();
}

}  // namespace

Buffer::Buffer(std::size_t size_bytes) : data_(allocate(size_bytes)), size_(size_bytes) {}

Buffer::~Buffer() {
  if (data_ == nullptr) return;
  if (size_ < kLargeBytes) {
    operator delete(data_ - data_[-1]);
  } else {
    idle_mappings().give({data_, mapped_size(size_)});
  }
}

void Buffer::recycle_within(std::size_t size_bytes) {
  idle_mappings().set_limit(size_bytes);
}

}  // namespace strewfs
