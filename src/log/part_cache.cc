#include "log/part_cache.h"

#include <algorithm>

#include "base/wire.h"

namespace strewfs {

Part::Part(Segment segment) : segment_(std::move(segment)) {
  for (WireReader wire(segment_.records); !wire.rest().empty();) {
    starts_.push_back(segment_.records.size() - wire.rest().size());
    std::string_view text;
    bool has_value = false;
    wire(text, has_value);
    if (has_value) wire(text);
  }
}

std::string_view Part::key_at(std::uint32_t start) const {
  return from_wire<std::string_view>(std::string_view(segment_.records).substr(start));
}

std::string_view Part::key(std::size_t index) const {
  return key_at(starts_[index]);
}

Record Part::record(std::size_t index) const {
  std::string_view rest = std::string_view(segment_.records).substr(starts_[index]);
  return take_record(rest);
}

std::size_t Part::lower_bound(std::string_view key) const {
  const auto is_below = [&](std::uint32_t start) { return key_at(start) < key; };
  return std::ranges::partition_point(starts_, is_below) - starts_.begin();
}

std::uint64_t Part::size_bytes() const {
  constexpr std::size_t kBytesForEachListedPart = 256;
  return segment_.commit.size() + segment_.records.size() +
         starts_.capacity() * sizeof(std::uint32_t) +
         (segment_.part_digests.size() + 1) * kBytesForEachListedPart;
}

std::shared_ptr<const Part> PartCache::find(const Replicas::Wanted& wanted) {
  const Lock lock(mutex_);
  const auto found = by_digest_.find(*wanted.digest);
  if (found == by_digest_.end()) return nullptr;
  kept_.splice(kept_.begin(), kept_, found->second);
  return found->second->second;
}

std::vector<std::shared_ptr<const Part>> PartCache::get(std::span<const Replicas::Wanted> wanted) {
  std::vector<std::shared_ptr<const Part>> parts;
  std::vector<Replicas::Wanted> missing;
  for (const Replicas::Wanted& one : wanted) {
    if (!parts.emplace_back(find(one))) missing.push_back(one);
  }
  if (missing.empty()) return parts;

  const std::vector<Replicas::Fetched> fetched = replicas_.get(missing);
  auto next = fetched.begin();
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (parts[i]) continue;
    parts[i] = std::make_shared<const Part>(unpack_segment(next++->plain));
    keep(*wanted[i].digest, parts[i]);
  }
  return parts;
}

void PartCache::keep(const std::string& digest, const std::shared_ptr<const Part>& part) {
  const Lock lock(mutex_);
  if (by_digest_.contains(digest)) return;
  Kept added{{digest, part}};
  by_digest_[digest] = added.begin();
  kept_.splice(kept_.begin(), added);
  size_bytes_ += part->size_bytes();
  while (size_bytes_ > max_bytes_) {
    size_bytes_ -= kept_.back().second->size_bytes();
    by_digest_.erase(kept_.back().first);
    kept_.pop_back();
  }
}

}  // namespace strewfs
