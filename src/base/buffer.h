#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/bytes.h"

namespace strewfs {

// Uninitialised memory for bulk data. It is aligned for vector code, and to a page once it is
// large enough for direct I/O to pay. Large buffers are recycled, which spares their page faults.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t size_bytes);
  Buffer(Buffer&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Buffer();

  // From now on, buffers wait to be recycled only while they and those in use take at most this.
  static void recycle_within(std::size_t size_bytes);

  std::uint8_t* data() const { return data_; }
  std::size_t size() const { return size_; }
  MutableByteView view() const { return {data_, size_}; }

 private:
  std::uint8_t* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace strewfs
