#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace strewfs {

using Bytes = std::vector<std::uint8_t>;
using ByteView = std::span<const std::uint8_t>;
using MutableByteView = std::span<std::uint8_t>;

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = 1024 * kKiB;
constexpr std::uint64_t kGiB = 1024 * kMiB;

// The half-open range [offset, offset + size).
struct Range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  std::uint64_t end() const { return offset + size; }
  // The part that both cover; of size 0 if there is none.
  Range intersect(Range other) const {
    const std::uint64_t from = offset > other.offset ? offset : other.offset;
    const std::uint64_t to = end() < other.end() ? end() : other.end();
    return {from, to > from ? to - from : 0};
  }
  bool operator==(const Range&) const = default;
};

inline ByteView as_bytes(std::string_view text) {
  return {reinterpret_cast<const std::uint8_t*>(text.data()), text.size()};
}

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

constexpr std::uint64_t divide_up(std::uint64_t value, std::uint64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t step) {
  return divide_up(value, step) * step;
}

// Copies all of `from` to the front of `to`, which must be large enough.
void copy_bytes(ByteView from, MutableByteView to);

std::string to_hex(ByteView bytes);
// Accepts either letter case. Empty if `text` is anything but pairs of hex digits.
std::optional<Bytes> from_hex(std::string_view text);

}  // namespace strewfs
