#include "pack/chunker.h"

#include <algorithm>

#include "base/error.h"
#include "crypto/random.h"

namespace strewfs {
namespace {

// A byte has left the hash after this many more.
constexpr std::size_t kWindowBytes = 64;

}  // namespace

// One position in 7/8 of the mean is a cut: with both limits, that makes the mean what was asked.
Chunker::Chunker(const Key& key, std::size_t mean_bytes)
    : min_bytes_(mean_bytes / 4),
      max_bytes_(mean_bytes * 2),
      threshold_(UINT64_MAX / (mean_bytes * 7 / 8)) {
  require(min_bytes_ >= kWindowBytes);
  const auto stream = make_stream_random(key);
  for (std::uint64_t& value : gear_) {
    for (const auto byte : stream->draw<std::array<std::uint8_t, 8>>()) value = value << 8 | byte;
  }
}

std::optional<std::size_t> Chunker::first_chunk(ByteView bytes) const {
  const std::size_t end = std::min(bytes.size(), max_bytes_);
  if (end <= min_bytes_) return std::nullopt;
  std::uint64_t hash = 0;
  for (const auto byte : bytes.subspan(min_bytes_ - kWindowBytes, kWindowBytes)) {
    hash = (hash << 1) + gear_[byte];
  }
#pragma GCC unroll 8
  for (std::size_t i = min_bytes_; i < end; ++i) {
    hash = (hash << 1) + gear_[bytes[i]];
    if (hash < threshold_) [[unlikely]]
      return i + 1;
  }
  return end == max_bytes_ ? std::optional(end) : std::nullopt;
}

}  // namespace strewfs
