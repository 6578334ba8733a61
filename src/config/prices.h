#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "config/policy.h"

namespace strewfs {

constexpr std::uint32_t kDefaultChunkSize = 256 * kKiB;

// What a backend charges, in any one currency. A TB is 10^12 bytes.
struct Prices {
  double storage = 0;  // a TB for a month
  double egress = 0;   // a TB read
  double puts = 0;     // a thousand
  double gets = 0;     // a thousand
  double server = 0;   // a month of the share server that caont-rs uses there
  // For how long an object is billed, however soon it is deleted. Nothing: as at its provider.
  std::optional<double> minimum_days;

  bool operator==(const Prices&) const = default;
};

struct Workload {
  double stored_bytes = 0;   // before dedup
  double written_bytes = 0;  // a month, before dedup
  double read_bytes = 0;     // a month, in order
  double dedup_ratio = 1;    // for the policies that dedup
};

// For one month.
struct Bill {
  double stored_bytes = 0;
  double storage = 0;
  double requests = 0;
  double egress = 0;
  double servers = 0;

  double total() const { return storage + requests + egress + servers; }
};

// With the shares spread evenly over backends of these prices.
Bill estimate_bill(const Policy& policy, const std::vector<Prices>& backends,
                   const Workload& workload);

// `policy` under each scheme that its parity and `backend_count` allow, with as much data as fits.
std::vector<Policy> under_each_scheme(const Policy& policy, int backend_count);

}  // namespace strewfs
