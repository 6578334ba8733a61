#include "config/units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <string>

#include "base/bytes.h"
#include "base/text.h"

namespace strewfs {
namespace {

struct Unit {
  std::string_view spellings;
  double factor;
};

constexpr auto kSizeUnits = std::to_array<Unit>({
    {"b byte bytes", 1},
    {"k ki kib", kKiB},
    {"m mi mib", kMiB},
    {"g gi gib", kGiB},
    {"t ti tib", 1024 * kGiB},
    {"kb", 1e3},
    {"mb", 1e6},
    {"gb", 1e9},
    {"tb", 1e12},
});

// In nanoseconds.
constexpr auto kTimeUnits = std::to_array<Unit>({
    {"ms millisecond milliseconds", 1e6},
    {"s sec secs second seconds", 1e9},
    {"m min mins minute minutes", 60e9},
    {"h hr hrs hour hours", 3600e9},
    {"d day days", 86400e9},
    {"w week weeks", 7 * 86400e9},
});

struct Quantity {
  double number = 0;
  std::string unit;
};

std::optional<Quantity> parse_quantity(std::string_view text) {
  text = trim(text);
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789."));
  Quantity quantity{.unit = to_lower(trim(text.substr(digits.size())))};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), quantity.number);
  if (error != std::errc() || end != digits.end()) return std::nullopt;
  return quantity;
}

std::optional<std::int64_t> scale(const Quantity& quantity, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    if (std::ranges::count(split(unit.spellings, ' '), quantity.unit) == 0) continue;
    const double value = quantity.number * unit.factor;
    if (value < 0x1p62) return std::llround(value);
  }
  return std::nullopt;
}

}  // namespace

std::optional<double> parse_number(std::string_view text) {
  const std::optional<Quantity> quantity = parse_quantity(text);
  return quantity && quantity->unit.empty() ? std::optional(quantity->number) : std::nullopt;
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  std::optional<Quantity> quantity = parse_quantity(text);
  if (!quantity) return std::nullopt;
  if (quantity->unit.empty()) {
    if (text.find('.') != std::string_view::npos) return std::nullopt;  // a forgotten unit
    quantity->unit.push_back('b');
  }
  return scale(*quantity, kSizeUnits);
}

std::optional<Duration> parse_duration(std::string_view text) {
  const std::optional<Quantity> quantity = parse_quantity(text);
  if (!quantity) return std::nullopt;
  if (quantity->number == 0 && quantity->unit.empty()) return Duration::zero();
  const std::optional<std::int64_t> nanoseconds = scale(*quantity, kTimeUnits);
  if (!nanoseconds) return std::nullopt;
  return Duration(*nanoseconds);
}

}  // namespace strewfs
