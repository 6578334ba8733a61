#include "stripe/cache/slice_cache.h"

#include <algorithm>
#include <bit>

namespace strewfs {
namespace {

using namespace std::chrono_literals;

// Below this, a range that continues no other may be a fragment among strangers.
constexpr std::uint64_t kStreamBytes = 128 * kKiB;
// Only a stream that has gone on for a while asks for so much at once.
constexpr std::uint64_t kLongStreamBytes = 2 * kMiB;
// Keeps the index short where rows are tiny.
constexpr std::uint64_t kLeastChargeBytes = 32 * kKiB;
// With more readers than room, evicting what they still want would fetch everything twice. So a
// segment that is not used up goes only once it looks forsaken.
constexpr Duration kKeepBegun = 1s;
constexpr Duration kKeepUnread = 3s;

std::uint64_t charge_for(Range range) {
  return std::max(range.size, kLeastChargeBytes);
}

}  // namespace

SegmentCache::SegmentCache(Clock& clock, std::uint64_t limit_bytes)
    : clock_(clock),
      limit_bytes_(limit_bytes),
      segment_bytes_(std::clamp(std::bit_floor(limit_bytes / 12), kStreamBytes, kMiB)),
      long_segment_bytes_(std::clamp(std::bit_floor(limit_bytes / 8), kStreamBytes, 4 * kMiB)) {}

const std::shared_ptr<CachedSegment>* SegmentCache::at_or_after(const StripeId& stripe,
                                                                std::uint64_t offset) const {
  const auto found = by_end_.upper_bound({stripe, offset});
  return found != by_end_.end() && found->first.first == stripe ? &found->second : nullptr;
}

SegmentCache::Segments SegmentCache::reserve(const std::shared_ptr<const Stripe>& stripe,
                                             Range range) {
  Segments added;
  std::optional<ShareLayout> layout;
  const Instant now = clock_.now();
  const std::scoped_lock lock(mutex_);
  for (std::uint64_t offset = range.offset; offset < range.end();) {
    if (const auto* next = at_or_after(stripe->id, offset);
        next != nullptr && (*next)->range.offset <= offset) {
      (*next)->last_use_ = now;
      offset = (*next)->range.end();
      continue;
    }
    if (!layout) layout.emplace(*stripe);
    const Range wanted{offset, range.end() - offset};
    Range rows = choose_range(*stripe, *layout, wanted, long_segment_bytes_);
    if (range.size < kLongStreamBytes || !make_room(charge_for(rows))) {
      rows = choose_range(*stripe, *layout, wanted, segment_bytes_);
      if (!make_room(charge_for(rows))) break;
    }
    used_bytes_ += charge_for(rows);
    added.push_back(std::make_shared<CachedSegment>(stripe, rows));
    by_end_.emplace(std::pair(stripe->id, rows.end()), added.back());
    offset = rows.end();
  }
  return added;
}

// A stream gets whole segments, in whatever steps it asks: requests are dearer than bytes.
Range SegmentCache::choose_range(const Stripe& stripe, const ShareLayout& layout, Range wanted,
                                 std::uint64_t size_bytes) const {
  const std::uint64_t start = layout.whole_rows(wanted).offset;
  const bool is_stream = wanted.size >= kStreamBytes || by_end_.contains({stripe.id, start});
  const std::uint64_t wanted_end = is_stream ? stripe.size_bytes : wanted.end();
  const auto* next = at_or_after(stripe.id, start);
  std::uint64_t end = std::min(wanted_end, next != nullptr ? (*next)->range.offset : wanted_end);
  if (end - start > size_bytes + (size_bytes / 4)) end = start + size_bytes;
  return layout.whole_rows({start, end - start});
}

bool SegmentCache::make_room(std::uint64_t size_bytes) {
  if (size_bytes > limit_bytes_) return false;
  const Instant now = clock_.now();
  while (used_bytes_ + size_bytes > limit_bytes_) {
    const CachedSegment* victim = nullptr;
    std::pair<bool, Instant> least_worth{true, now};
    for (const auto& [key, segment] : by_end_) {
      if (segment->stage_ != CachedSegment::Stage::kReady) continue;
      const bool is_needed = segment->consumed_bytes_ < segment->range.size;
      const Duration keep = segment->consumed_bytes_ > 0 ? kKeepBegun : kKeepUnread;
      const std::pair worth(is_needed, segment->last_use_ + keep);
      if (worth > least_worth) continue;
      least_worth = worth;
      victim = segment.get();
    }
    if (victim == nullptr) return false;
    forget(*victim);
  }
  return true;
}

void SegmentCache::forget(const CachedSegment& segment) {
  used_bytes_ -= charge_for(segment.range);
  by_end_.erase({segment.stripe->id, segment.range.end()});
}

bool SegmentCache::claim(CachedSegment& segment) {
  const std::scoped_lock lock(mutex_);
  if (segment.stage_ != CachedSegment::Stage::kQueued) return false;
  segment.stage_ = CachedSegment::Stage::kClaimed;
  return true;
}

void SegmentCache::settle(CachedSegment& segment, bool filled) {
  std::unique_lock lock(mutex_);
  segment.stage_ = filled ? CachedSegment::Stage::kReady : CachedSegment::Stage::kFailed;
  segment.last_use_ = clock_.now();
  if (!filled) forget(segment);
  lock.unlock();
  segment.settled_.notify_all();
}

SegmentCache::Lookup SegmentCache::find(const StripeId& stripe, Range range) {
  const std::scoped_lock lock(mutex_);
  const auto* next = at_or_after(stripe, range.offset);
  if (next == nullptr) return {nullptr, range.size};
  const Range held = (*next)->range;
  if (held.offset <= range.offset) return {*next, held.intersect(range).size};
  return {nullptr, std::min(range.size, held.offset - range.offset)};
}

bool SegmentCache::consume(CachedSegment& segment, std::uint64_t offset, MutableByteView out) {
  std::unique_lock lock(mutex_);
  while (segment.stage_ == CachedSegment::Stage::kClaimed) {
    clock_.wait_until(segment.settled_, lock, clock_.now() + 1s);
  }
  if (segment.stage_ != CachedSegment::Stage::kReady) return false;
  // A reader may have had the first bytes before the segment existed, or have no use for them.
  const bool at_end = offset + out.size() == segment.range.end();
  segment.consumed_bytes_ += at_end ? segment.range.size : out.size();
  segment.last_use_ = clock_.now();
  lock.unlock();
  copy_bytes(segment.bytes.view().subspan(offset - segment.range.offset, out.size()), out);
  return true;
}

}  // namespace strewfs
