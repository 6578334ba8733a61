#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/clock.h"

namespace strewfs {

struct ListingLimits {
  Duration timeout{};
  std::uint64_t memory_bytes = 0;  // the budget of the whole process
};

// How long and how large one listing may grow. Other calls end because they know their size, but a
// backend could go on listing for ever, and so would never fall silent.
class ListingAllowance {
 public:
  ListingAllowance(const ListingLimits& limits, std::string folder, Clock& clock);

  // Counts entries that have arrived, which may be none. Throws kUnavailable once there are too
  // many, or they come too slowly.
  void spend(std::uint64_t entries);

 private:
  const Duration timeout_;
  const std::string folder_;
  const std::uint64_t max_entries_;
  Clock& clock_;
  const Instant start_;
  std::uint64_t entries_ = 0;
};

}  // namespace strewfs
