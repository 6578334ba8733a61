#include "jobs/extent_batch.h"

#include <algorithm>
#include <numeric>

#include "jobs/side_by_side.h"

namespace strewfs {
namespace {

// Fetching this much in vain costs less than another request.
constexpr std::uint64_t kMaxGapBytes = 64 * kKiB;
constexpr std::uint64_t kMaxSpanBytes = 2 * kMiB;
// Of all spans together, since their buffers hold the gaps too.
constexpr std::uint64_t kMaxGapsBytes = 8 * kMiB;
constexpr int kRequestsAtOnce = 8;

}  // namespace

ExtentBatch::ExtentBatch(Metadata& metadata, StripeStore& stripes,
                         const std::vector<Extent>& extents)
    : bytes_(extents.size()) {
  plan(extents);
  for (Span& span : spans_) {
    std::optional<StripeRecord> record = metadata.view()->stripe(span.number);
    if (record) span.stripe = std::make_shared<const Stripe>(std::move(record->stripe));
  }
  run_side_by_side(metadata.runtime(), spans_.size(), kRequestsAtOnce, [&](std::size_t i) {
    if (spans_[i].stripe) fetch(stripes.fetcher(), extents, spans_[i]);
  });
}

void ExtentBatch::plan(const std::vector<Extent>& extents) {
  std::vector<std::size_t> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) {
    return std::tuple(extents[i].stripe, extents[i].stored().offset, i);
  });
  std::uint64_t gaps_bytes = 0;
  for (const std::size_t i : order) {
    const Range range = extents[i].stored();
    if (!spans_.empty() && spans_.back().number == extents[i].stripe) {
      Span& span = spans_.back();
      const std::uint64_t gap = range.offset - std::min(range.offset, span.range.end());
      if (gap <= std::min(kMaxGapBytes, kMaxGapsBytes - gaps_bytes) &&
          range.end() <= span.range.offset + kMaxSpanBytes) {
        gaps_bytes += gap;
        span.range.size = std::max(span.range.end(), range.end()) - span.range.offset;
        span.extents.push_back(i);
        continue;
      }
    }
    spans_.push_back({.number = extents[i].stripe, .range = range, .extents = {i}});
  }
}

void ExtentBatch::fetch(Fetcher& fetcher, const std::vector<Extent>& extents, Span& span) {
  span.buffer = Buffer(span.range.size);
  const auto place_of = [&](Range range) {
    return span.buffer.view().subspan(range.offset - span.range.offset, range.size);
  };
  const auto read = [&](Range range) {
    try {
      fetcher.read(span.stripe, range.offset, place_of(range));
      return true;
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
      return false;
    }
  };
  // Damage to one row must not cost the extents in the others. A failed read leaves rubbish, so
  // those that overlap it are read only after it.
  std::vector<std::size_t> readable = span.extents;
  if (!read(span.range)) {
    std::erase_if(readable, [&](std::size_t i) { return !read(extents[i].stored()); });
    if (!std::ranges::all_of(readable, [&](std::size_t i) { return read(extents[i].stored()); })) {
      return;
    }
  }
  for (const std::size_t i : readable) bytes_[i] = place_of(extents[i].stored());
}

}  // namespace strewfs
