#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "crypto/hash.h"
#include "meta/record.h"

namespace strewfs {

// A part is closed once its records pass this size. A lookup fetches a whole part, and each part
// costs a request.
constexpr std::size_t kPartBytes = 256 * kKiB;
constexpr std::size_t kMaxSegmentBytes = 32 * kMiB;

// The lowest and the highest key in a part.
struct KeyRange {
  std::string first;
  std::string last;

  static void fields(auto& self, auto& wire) { wire(self.first, self.last); }
};

// What a commit or a part of a run holds, inside its envelope.
struct Segment {
  std::string commit;                     // a Commit; empty in a part
  std::vector<std::string> part_digests;  // in part 0: of parts 1, 2..., whose records come first
  std::string records;
  std::vector<KeyRange> key_ranges;  // beside `part_digests`; format 1 has none
};

// Puts the records in columns, compresses it all, and pads that to a size step so that the length
// says little.
std::string pack_segment(const Segment& segment);
// Throws kCorrupt.
Segment unpack_segment(std::string_view bytes);

}  // namespace strewfs
