#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "stripe/format/stripe.h"

namespace strewfs {

// `count` stripe numbers from `first` on.
struct StripeRange {
  StripeNumber first{};
  std::uint64_t count = 0;

  static void fields(auto& self, auto& wire) { wire(self.first, self.count); }
};

// Small, since a mount numbers its stripes consecutively.
class StripeSet {
 public:
  void add(StripeRange range);
  void add(const StripeSet& other);
  StripeSet without(const StripeSet& other) const;
  bool contains(StripeNumber number) const;
  bool empty() const { return ends_.empty(); }
  // In order; no two touch.
  std::vector<StripeRange> ranges() const;

 private:
  std::map<std::uint64_t, std::uint64_t> ends_;  // of each range, by its start
};

}  // namespace strewfs
