#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/clock.h"

namespace strewfs {

// "6", "0.005": no sign and no exponent.
std::optional<double> parse_number(std::string_view text);
// "256M", "256 MiB", "0.25GiB".
std::optional<std::uint64_t> parse_size(std::string_view text);
// "0s", "500ms", "5 min", "2h", "7d".
std::optional<Duration> parse_duration(std::string_view text);

}  // namespace strewfs
