#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>

#include "base/mutex.h"
#include "log/replicas.h"
#include "log/segment.h"

namespace strewfs {

// A segment whose records are ready to be searched.
class LoadedSegment {
 public:
  // Throws kCorrupt.
  explicit LoadedSegment(Segment segment, std::string salt = {});

  const Segment& fields() const { return segment_; }
  const std::vector<IndexEntry>& index() const { return segment_.index; }
  // Of its object, if that was fetched whole.
  const std::string& salt() const { return salt_; }

  std::size_t size() const { return starts_.size(); }
  std::string_view key(std::size_t place) const;
  Record record(std::size_t place) const;
  // The place of the first record whose key is not below `key`.
  std::size_t lower_bound(std::string_view key) const;
  // Roughly the memory that it takes.
  std::uint64_t size_bytes() const;

 private:
  std::string_view key_at(std::uint32_t start) const;

  Segment segment_;
  std::string salt_;
  std::vector<std::uint32_t> starts_;
};

using SharedSegment = std::shared_ptr<const LoadedSegment>;

// Fetches the segments of parts, and keeps those that were used last. It holds no lock while it
// fetches, so two threads may fetch one segment at once. Thread-safe.
class PartCache {
 public:
  PartCache(Replicas& replicas, std::uint64_t max_bytes)
      : replicas_(replicas), max_bytes_(max_bytes) {}

  std::uint64_t max_bytes() const { return max_bytes_; }

  // For each, the segment in its first slice; with no slice it must have its digest, and stands for
  // its root. Further slices are only kept. Fetches side by side those that it lacks, and throws as
  // Replicas::get does.
  std::vector<SharedSegment> get(std::span<const Replicas::Wanted> wanted);
  // By the digest of its slice, or else of its object. Null unless it is at hand.
  SharedSegment find(const std::string& digest);

 private:
  using Kept = std::list<std::pair<std::string, SharedSegment>>;

  SharedSegment keep_all(const Replicas::Wanted& wanted, const Replicas::Fetched& fetched);
  SharedSegment keep(const std::string& digest, LoadedSegment loaded);

  Replicas& replicas_;
  const std::uint64_t max_bytes_;
  Mutex mutex_;
  Kept kept_ GUARDED_BY(mutex_);  // the one that was used last comes first
  std::map<std::string, Kept::iterator> by_digest_ GUARDED_BY(mutex_);
  std::uint64_t size_bytes_ GUARDED_BY(mutex_) = 0;
};

}  // namespace strewfs
