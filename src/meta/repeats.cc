#include "meta/repeats.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/wire.h"

namespace strewfs {
namespace {

// A shorter repeat would take as much to describe.
constexpr std::size_t kLeastRepeatBytes = sizeof(std::uint32_t);
// Smaller values have nothing to gain, and larger ones are the user's own bytes or rare.
constexpr std::size_t kLeastFoldedBytes = 32;
constexpr std::size_t kMostFoldedBytes = 1024;

std::uint8_t hash_of_start(std::string_view bytes) {
  std::uint32_t start = 0;
  std::memcpy(&start, bytes.data(), sizeof start);
  return start * 0x9e3779b1U >> 24;
}

}  // namespace

std::string fold_repeats(std::string_view value) {
  WireWriter repeats;
  std::size_t count = 0;
  std::size_t done = 0;
  if (value.size() >= kLeastFoldedBytes && value.size() <= kMostFoldedBytes) {
    std::array<std::uint16_t, 256> last_seen{};  // a place, by the hash of what starts there
    for (std::size_t place = 1; place + kLeastRepeatBytes <= value.size();) {
      const std::string_view rest = value.substr(place);
      const std::size_t earlier = std::exchange(last_seen[hash_of_start(rest)], place);
      const std::size_t size =
          std::ranges::mismatch(rest, value.substr(earlier)).in1 - rest.begin();
      if (size < kLeastRepeatBytes) {
        ++place;
        continue;
      }
      repeats(value.substr(done, place - done), size, place - earlier);
      ++count;
      done = place += size;
    }
  }
  return to_wire(count).append(repeats.take()).append(value.substr(done));
}

std::string unfold_repeats(std::string_view folded) {
  WireReader wire(folded);
  std::size_t count = 0;
  wire(count);
  std::string value;
  if (count > 0) value.reserve(2 * folded.size());
  for (; count > 0; --count) {
    std::string_view before;
    std::size_t size = 0;
    std::size_t distance = 0;
    wire(before, size, distance);
    value += before;
    if (distance == 0 || distance > value.size() || size > kMostFoldedBytes) {
      fail(Fault::kCorrupt, "a value in the local catalog is damaged");
    }
    for (; size > 0; --size) value += value[value.size() - distance];  // it may run into itself
  }
  value += wire.rest();
  return value;
}

}  // namespace strewfs
