#pragma once

#include <cstdint>
#include <vector>

#include "stripe/store_options.h"

namespace strewfs {

// Up to here a backend is as good as local: its delays are this machine's scheduling noise.
constexpr Duration kNearLatency = std::chrono::milliseconds(20);

// How gladly a cell is counted on, the best first.
enum class Rank : std::uint8_t {
  kInHand,
  kAwaited,
  kPrompt,    // its member is online and keeps up with the others
  kSlow,      // online, but it would be quicker to read around it
  kOffline,   // a last resort
  kDoubtful,  // its share ends somewhere in a range that holds it
  kLate,      // asked for, but overdue
  kNever,
};

// A share of a stripe as a read sees it.
struct Source {
  int share = 0;
  Member* member = nullptr;  // null if no backend is known to hold it
  Rank rank = Rank::kNever;
  Duration latency{};
  Duration hedge_delay{};  // after which a small request to it is overdue
};

// All shares of `stripe`, in the order in which a read of `io_class` prefers them.
std::vector<Source> rank_sources(const StoreOptions& options, const Stripe& stripe,
                                 IoClass io_class);

}  // namespace strewfs
