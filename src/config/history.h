#pragma once

#include <chrono>

#include "base/clock.h"

namespace strewfs {

class Setting;

// The config's `history`.
struct HistoryConfig {
  Duration keep{};  // a point goes this long after it was superseded; 0 for no history
  Duration every = std::chrono::minutes(15);  // the least time between two points

  bool is_on() const { return keep > Duration(); }
  bool operator==(const HistoryConfig&) const = default;
};

// "30d", "none", or a map of `keep` and `every`.
HistoryConfig read_history(const Setting& setting);

}  // namespace strewfs
