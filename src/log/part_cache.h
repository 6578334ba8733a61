#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>

#include "base/mutex.h"
#include "log/replicas.h"
#include "log/segment.h"

namespace strewfs {

// The records of one part of a run, ready to be searched.
class Part {
 public:
  // Throws kCorrupt.
  explicit Part(Segment segment);

  std::size_t size() const { return starts_.size(); }
  std::string_view key(std::size_t index) const;
  Record record(std::size_t index) const;
  // The index of the first record whose key is not below `key`.
  std::size_t lower_bound(std::string_view key) const;
  // What part 0 says of the run's other parts.
  const std::vector<std::string>& part_digests() const { return segment_.part_digests; }
  const std::vector<KeyRange>& key_ranges() const { return segment_.key_ranges; }
  // Roughly the memory that it takes.
  std::uint64_t size_bytes() const;

 private:
  std::string_view key_at(std::uint32_t start) const;

  Segment segment_;
  std::vector<std::uint32_t> starts_;
};

// Fetches parts, and keeps those that were used last. It holds no lock while it fetches, so two
// threads may fetch one part at once. Thread-safe.
class PartCache {
 public:
  PartCache(Replicas& replicas, std::uint64_t max_bytes)
      : replicas_(replicas), max_bytes_(max_bytes) {}

  // Each must have its digest. Fetches side by side those that it lacks, and throws as
  // Replicas::get does.
  std::vector<std::shared_ptr<const Part>> get(std::span<const Replicas::Wanted> wanted);
  // Null unless it is at hand.
  std::shared_ptr<const Part> find(const Replicas::Wanted& wanted);

 private:
  using Kept = std::list<std::pair<std::string, std::shared_ptr<const Part>>>;

  void keep(const std::string& digest, const std::shared_ptr<const Part>& part);

  Replicas& replicas_;
  const std::uint64_t max_bytes_;
  Mutex mutex_;
  Kept kept_ GUARDED_BY(mutex_);  // the one that was used last comes first
  std::map<std::string, Kept::iterator> by_digest_ GUARDED_BY(mutex_);
  std::uint64_t size_bytes_ GUARDED_BY(mutex_) = 0;
};

}  // namespace strewfs
