#include "log/part_cache.h"

#include <algorithm>
#include <ranges>

#include "base/wire.h"
#include "crypto/gcm.h"

namespace strewfs {

LoadedSegment::LoadedSegment(Segment segment, std::string salt)
    : segment_(std::move(segment)), salt_(std::move(salt)) {
  segment_.records.shrink_to_fit();
  for (WireReader wire(segment_.records); !wire.rest().empty();) {
    starts_.push_back(segment_.records.size() - wire.rest().size());
    std::string_view text;
    bool has_value = false;
    wire(text, has_value);
    if (has_value) wire(text);
  }
}

std::string_view LoadedSegment::key_at(std::uint32_t start) const {
  return from_wire<std::string_view>(std::string_view(segment_.records).substr(start));
}

std::string_view LoadedSegment::key(std::size_t place) const {
  return key_at(starts_[place]);
}

Record LoadedSegment::record(std::size_t place) const {
  std::string_view rest = std::string_view(segment_.records).substr(starts_[place]);
  return take_record(rest);
}

std::size_t LoadedSegment::lower_bound(std::string_view key) const {
  const auto is_below = [&](std::uint32_t start) { return key_at(start) < key; };
  return std::ranges::partition_point(starts_, is_below) - starts_.begin();
}

std::uint64_t LoadedSegment::size_bytes() const {
  constexpr std::size_t kBytesForEachItem = 256;
  std::uint64_t sum = segment_.commit.size() + segment_.records.size() +
                      starts_.capacity() * sizeof(std::uint32_t) +
                      (2 + segment_.part_digests.size() + index().size()) * kBytesForEachItem;
  for (const IndexEntry& entry : index()) sum += entry.first.size() + entry.last.size();
  return sum;
}

SharedSegment PartCache::find(const std::string& digest) {
  const Lock lock(mutex_);
  const auto found = by_digest_.find(digest);
  if (found == by_digest_.end()) return nullptr;
  kept_.splice(kept_.begin(), kept_, found->second);
  return found->second->second;
}

std::vector<SharedSegment> PartCache::get(std::span<const Replicas::Wanted> wanted) {
  std::vector<SharedSegment> segments;
  std::vector<Replicas::Wanted> missing;
  for (const Replicas::Wanted& one : wanted) {
    const std::string& digest = one.slices.empty() ? *one.digest : one.slices.front().digest;
    if (!segments.emplace_back(find(digest))) missing.push_back(one);
  }
  if (missing.empty()) return segments;

  const std::vector<Replicas::Fetched> fetched = replicas_.get(missing);
  auto next = fetched.begin();
  for (std::size_t i = 0; i < segments.size(); ++i) {
    if (!segments[i]) segments[i] = keep_all(wanted[i], *next++);
  }
  return segments;
}

// Returns the first segment. That is needed soonest, so it is kept last, and would leave last.
SharedSegment PartCache::keep_all(const Replicas::Wanted& wanted,
                                  const Replicas::Fetched& fetched) {
  if (wanted.slices.empty()) {
    return keep(*wanted.digest, LoadedSegment(unpack_segment(fetched.plain),
                                              fetched.sealed->substr(0, kEnvelopeSaltBytes)));
  }
  SharedSegment first;
  for (const Slice& slice : std::views::reverse(wanted.slices)) {
    const std::string_view bytes =
        std::string_view(fetched.plain)
            .substr(slice.offset - wanted.slices.front().offset, slice.size);
    first = keep(slice.digest, LoadedSegment(decompress_segment(bytes)));
  }
  return first;
}

SharedSegment PartCache::keep(const std::string& digest, LoadedSegment loaded) {
  auto segment = std::make_shared<const LoadedSegment>(std::move(loaded));
  const Lock lock(mutex_);
  if (by_digest_.contains(digest)) return segment;
  Kept added{{digest, segment}};
  by_digest_[digest] = added.begin();
  kept_.splice(kept_.begin(), added);
  size_bytes_ += segment->size_bytes();
  while (size_bytes_ > max_bytes_) {
    size_bytes_ -= kept_.back().second->size_bytes();
    by_digest_.erase(kept_.back().first);
    kept_.pop_back();
  }
  return segment;
}

}  // namespace strewfs
