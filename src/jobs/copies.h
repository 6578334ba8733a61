#pragma once

#include <map>
#include <vector>

#include "meta/schema.h"

namespace strewfs {

// Where bytes of one stripe have been copied to. Stripes never change, so what it says stays true
// whatever happens to the files.
class Copies {
 public:
  // `original` must have no copy yet.
  void add(Range original, StripeNumber stripe, std::uint64_t stripe_offset);
  // The parts of `range` that have no copy, in order.
  std::vector<Range> lacking(Range range) const;
  // The parts of `extent` that have a copy, in order and pointing to it.
  std::vector<Extent> relocate(const Extent& extent) const;

 private:
  // The parts of `range` that have a copy, each as an extent whose file is the original stripe.
  std::vector<Extent> within(Range range) const;

  std::map<std::uint64_t, Extent> copies_;  // such extents, by their offset
};

}  // namespace strewfs
