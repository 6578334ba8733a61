#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "base/bytes.h"
#include "crypto/key.h"

namespace strewfs {

// Cuts bytes where their content says, so that an insertion moves no cut but the nearest. The gear
// hash is keyed: without the key, chunk sizes say nothing of what was cut.
class Chunker {
 public:
  // Chunks have from a quarter of `mean_bytes` to twice that.
  Chunker(const Key& key, std::size_t mean_bytes);

  std::size_t max_bytes() const { return max_bytes_; }
  // The size of the chunk that `bytes` start with; nothing if more bytes could lengthen it.
  std::optional<std::size_t> first_chunk(ByteView bytes) const;

 private:
  std::size_t min_bytes_;
  std::size_t max_bytes_;
  std::uint64_t threshold_;
  std::array<std::uint64_t, 256> gear_{};
};

}  // namespace strewfs
