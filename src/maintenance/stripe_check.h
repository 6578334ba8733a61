#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "maintenance/usage.h"
#include "store/upkeep.h"

namespace strewfs {

struct CheckOptions {
  double sample_percent = 100;  // of the stripes, drawn at random
  bool quick = false;           // believes a share that is listed with the right size
};

struct CheckedStripe {
  ListedStripe listed;
  StripeHealth health;
};

// Checks the stripes that files or snapshots need, several at a time, and shows each to `visit`.
void check_stripes(const Site& site, const CheckOptions& options, std::string_view activity,
                   const std::function<void(CheckedStripe&)>& visit);

// Whether the extent needs bytes in these ranges of its stripe.
bool touches(const Extent& extent, const std::vector<Range>& ranges);

// Tells `site.damage` what was found.
void note_health(const Site& site, const CheckedStripe& checked);

}  // namespace strewfs
