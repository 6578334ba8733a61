#pragma once

#include <memory>
#include <type_traits>

#include "base/bytes.h"
#include "crypto/key.h"

namespace strewfs {

// A source of unpredictable bytes.
class Random {
 public:
  virtual ~Random() = default;
  virtual void fill(MutableByteView out) = 0;

  Key draw_key();

  template <typename T>
    requires std::is_trivially_copyable_v<T>
  T draw() {
    T value{};
    fill({reinterpret_cast<std::uint8_t*>(&value), sizeof value});
    return value;
  }
};

// getrandom(2). Thread-safe.
Random& kernel_random();

// The AES-256-CTR key stream of `seed`. Not thread-safe.
std::unique_ptr<Random> make_stream_random(const Key& seed);

}  // namespace strewfs
