#include "jobs/history/stripe_set.h"

#include <algorithm>

namespace strewfs {

void StripeSet::add(StripeRange range) {
  auto start = static_cast<std::uint64_t>(range.first);
  std::uint64_t end = start + range.count;
  auto touched = ends_.upper_bound(start);
  if (touched != ends_.begin() && std::prev(touched)->second >= start) --touched;
  while (touched != ends_.end() && touched->first <= end) {
    start = std::min(start, touched->first);
    end = std::max(end, touched->second);
    touched = ends_.erase(touched);
  }
  ends_[start] = end;
}

void StripeSet::add(const StripeSet& other) {
  for (const StripeRange& range : other.ranges()) add(range);
}

StripeSet StripeSet::without(const StripeSet& other) const {
  StripeSet rest;
  for (const auto& [first, end] : ends_) {
    std::uint64_t start = first;
    auto cut = other.ends_.upper_bound(start);
    if (cut != other.ends_.begin()) --cut;
    for (; cut != other.ends_.end() && cut->first < end; ++cut) {
      if (cut->first > start) rest.ends_[start] = cut->first;
      start = std::max(start, cut->second);
    }
    if (start < end) rest.ends_[start] = end;
  }
  return rest;
}

bool StripeSet::contains(StripeNumber number) const {
  const auto value = static_cast<std::uint64_t>(number);
  const auto after = ends_.upper_bound(value);
  return after != ends_.begin() && value < std::prev(after)->second;
}

std::vector<StripeRange> StripeSet::ranges() const {
  std::vector<StripeRange> ranges;
  ranges.reserve(ends_.size());
  for (const auto& [start, end] : ends_) ranges.push_back({StripeNumber{start}, end - start});
  return ranges;
}

}  // namespace strewfs
