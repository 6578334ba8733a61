#include "jobs/copies.h"

namespace strewfs {

void Copies::add(Range original, StripeNumber stripe, std::uint64_t stripe_offset) {
  if (const auto after = copies_.upper_bound(original.offset); after != copies_.begin()) {
    Extent& before = std::prev(after)->second;
    if (before.range().end() == original.offset && before.stripe == stripe &&
        before.stored().end() == stripe_offset) {
      before.size += original.size;
      return;
    }
  }
  copies_[original.offset] = {InodeId::kNone, original.offset, original.size, stripe,
                              stripe_offset};
}

std::vector<Extent> Copies::within(Range range) const {
  std::vector<Extent> parts;
  auto next = copies_.upper_bound(range.offset);
  if (next != copies_.begin()) --next;
  for (; next != copies_.end() && next->first < range.end(); ++next) {
    if (next->second.range().end() > range.offset) parts.push_back(next->second.clip(range));
  }
  return parts;
}

std::vector<Range> Copies::lacking(Range range) const {
  std::vector<Range> gaps;
  std::uint64_t from = range.offset;
  for (const Extent& copy : within(range)) {
    if (copy.offset > from) gaps.push_back({from, copy.offset - from});
    from = copy.range().end();
  }
  if (from < range.end()) gaps.push_back({from, range.end() - from});
  return gaps;
}

std::vector<Extent> Copies::relocate(const Extent& extent) const {
  std::vector<Extent> parts;
  for (const Extent& copy : within(extent.stored())) {
    Extent part = extent;
    if (!extent.is_compressed()) {
      part = extent.clip({extent.offset + (copy.offset - extent.stripe_offset), copy.size});
    } else if (copy.size < extent.block_size) {
      continue;  // a block is of use only in one piece
    }
    part.stripe = copy.stripe;
    part.stripe_offset = copy.stripe_offset;
    parts.push_back(part);
  }
  return parts;
}

}  // namespace strewfs
