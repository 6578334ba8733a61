#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "log/commit.h"
#include "meta/record.h"

namespace strewfs {

// A part stores at least this much unless it is its run's last, and a commit holds no more bytes of
// records. Each object costs a request, and some providers take only a few in a second.
constexpr std::size_t kPartBytes = kMiB;
constexpr std::size_t kMaxSegmentBytes = 32 * kMiB;

// Leads to the segment that has, or lists, the records from `first` to `last`.
struct IndexEntry {
  std::string first;
  std::string last;
  std::uint32_t part = 0;  // 0: the part that has this entry
  Slice slice;

  static void fields(auto& self, auto& wire) { wire(self.first, self.last, self.part, self.slice); }
};

// What is compressed as one. Each commit and each part has a segment, its *root*, and perhaps a
// *body* of further ones; blocks.h says how they make up a run.
struct Segment {
  std::string commit;                     // a Commit; empty in a part
  std::vector<std::string> part_digests;  // in part 0: of parts 1, 2..., whose records come first
  std::string records;
  std::vector<IndexEntry> index;
  std::vector<std::string> part_salts;  // beside `part_digests`; format 1 has none
  std::uint64_t record_bytes = 0;       // in a root with an index: of all that it leads to
};

// Puts the records in columns, and compresses it all.
std::string compress_segment(const Segment& segment);
// `bytes` may go on after the segment. Throws kCorrupt.
Segment decompress_segment(std::string_view bytes);

// Where a body starts in the result of `pack_segment`.
constexpr std::size_t kBodyOffset = 8;

// What an object's envelope holds, padded to a size step so that the length says little.
std::string pack_segment(const Segment& root, std::string_view body = {});
// These three take such a `packed` object, and throw kCorrupt. A root's slice has no digest yet.
Segment unpack_segment(std::string_view packed);
Slice find_root(std::string_view packed);
std::string_view bytes_at(std::string_view packed, const Slice& slice);

}  // namespace strewfs
