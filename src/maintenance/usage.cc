#include "maintenance/usage.h"

#include <algorithm>

namespace strewfs {

Usage usage_of(const std::vector<Extent>& extents) {
  std::vector<Range> ranges;
  ranges.reserve(extents.size());
  for (const Extent& extent : extents) ranges.push_back(extent.stored());
  std::ranges::sort(ranges, {}, &Range::offset);
  Usage usage;
  std::uint64_t end = 0;
  for (const Range range : ranges) {
    usage.is_shared = usage.is_shared || range.offset < end;
    if (range.end() > end) usage.live_bytes += range.end() - std::max(range.offset, end);
    end = std::max(end, range.end());
  }
  return usage;
}

}  // namespace strewfs
