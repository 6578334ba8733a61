#pragma once

#include "base/buffer.h"
#include "base/bytes.h"

namespace strewfs {

// Working memory that is kept from row to row, and taken only when first asked for.
class Scratch {
 public:
  // Cell `index` of `count`, uninitialised. Views stay valid until more is asked for than before.
  MutableByteView cell(int index, int count, std::size_t cell_bytes) {
    const std::size_t stride = round_up(cell_bytes, kCacheLineBytes);
    if (buffer_.size() < count * stride) buffer_ = Buffer(count * stride);
    return buffer_.view().subspan(index * stride, cell_bytes);
  }

  MutableByteView all() const { return buffer_.view(); }

 private:
  static constexpr std::size_t kCacheLineBytes = 64;

  Buffer buffer_;
};

}  // namespace strewfs
