#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/file.h"
#include "base/mutex.h"
#include "stripe/store_options.h"

namespace strewfs {

// Blocks of stripes on the local disk, encrypted and authenticated, in a file of equal slots.
// Nothing in it is trusted or synced: whatever goes wrong is a miss. Thread-safe.
class DiskCache {
 public:
  // Block i of a stripe is its written bytes from i times this on.
  static constexpr std::uint64_t kBlockBytes = 64 * kKiB;

  // Throws if the files cannot be opened.
  DiskCache(const DiskCacheConfig& config, const Key& data_key, Random& random);

  std::optional<std::string> get(const StripeId& stripe, std::uint64_t block);
  void put(const StripeId& stripe, std::uint64_t block, ByteView bytes);

 private:
  // What the index file holds for each slot; all zeros while it is empty.
  struct Slot {
    std::uint64_t name = 0;
    std::uint32_t size_bytes = 0;
    std::uint32_t recently_used = 0;  // counts only in memory
  };

  void load_index() REQUIRES(mutex_);
  std::uint64_t name_of(const std::string& label) const;
  std::size_t take_slot() REQUIRES(mutex_);
  void clear(std::size_t slot) REQUIRES(mutex_);

  const Key sealing_key_;
  const Key naming_key_;
  Random& random_;
  Descriptor blocks_;
  Descriptor index_;

  Mutex mutex_;
  std::vector<Slot> slots_ GUARDED_BY(mutex_);
  std::unordered_map<std::uint64_t, std::size_t> slot_by_name_ GUARDED_BY(mutex_);
  std::vector<std::size_t> empty_slots_ GUARDED_BY(mutex_);
  std::size_t hand_ GUARDED_BY(mutex_) = 0;
};

}  // namespace strewfs
