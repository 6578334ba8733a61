#include "config/moment.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "config/units.h"

namespace strewfs {
namespace {

constexpr std::time_t kSecondsInDay = 86'400;
constexpr std::uint32_t kLastNanosecond = 999'999'999;

// The first that fits is taken, so a form comes before those that it begins with.
constexpr std::array kClockForms = {"%I:%M:%S %p", "%I:%M %p", "%I %p", "%H:%M:%S", "%H:%M"};

[[noreturn]] void refuse_moment(std::string_view text, std::string_view flaw) {
  fail(Fault::kUsage,
       "the time \"{}\" {}; write it like 2026-12-24, \"2026-12-24 18:30\", "
       "2026-12-24T18:30:05+01:00, \"2h ago\" or yesterday",
       printable(text), flaw);
}

// Takes what fits `form` off the front of `rest`. Changes nothing if it does not fit.
bool take_form(std::string& rest, const char* form, std::tm& fields) {
  std::tm changed = fields;
  const char* const end = strptime(rest.c_str(), form, &changed);
  if (end == nullptr) return false;
  rest.erase(0, static_cast<std::size_t>(end - rest.c_str()));
  fields = changed;
  return true;
}

// Takes ".25" off the front of `rest`, and returns it in nanoseconds.
std::uint32_t take_fraction(std::string& rest) {
  if (!rest.starts_with('.') && !rest.starts_with(',')) return 0;
  std::string digits = rest.substr(1, rest.find_first_not_of("0123456789", 1) - 1);
  rest.erase(0, digits.size() + 1);
  digits.resize(9, '0');
  return static_cast<std::uint32_t>(std::stoul(digits));
}

// A `reading` is what a clock on the wall shows, counted as if that clock showed UTC.
std::time_t local_reading_at(std::time_t seconds) {
  std::tm fields{};
  localtime_r(&seconds, &fields);
  return timegm(&fields);
}

// When the local clocks show `reading`, in order: never, once or twice.
std::vector<std::time_t> times_showing(std::time_t reading) {
  std::vector<std::time_t> times;
  for (const std::time_t near : {reading - kSecondsInDay, reading + kSecondsInDay}) {
    const std::time_t time = reading - (local_reading_at(near) - near);
    if (local_reading_at(time) == reading && std::ranges::count(times, time) == 0) {
      times.push_back(time);
    }
  }
  return times;
}

Timestamp end_of_day(std::string_view text, std::time_t reading) {
  const std::time_t midnight = (reading / kSecondsInDay + 1) * kSecondsInDay;
  // Some zones change their clocks at midnight, and so skip the one reading or the other.
  if (const auto last = times_showing(midnight - 1); !last.empty()) {
    return {last.back(), kLastNanosecond};
  }
  const auto next = times_showing(midnight);
  if (next.empty()) refuse_moment(text, "was skipped when the clocks changed");
  return {next.front() - 1, kLastNanosecond};
}

std::string with_zone(std::time_t reading, std::time_t time) {
  const std::time_t minutes = (reading - time) / 60;
  return fmt::format("{:%FT%T}{}{:02}:{:02}", fmt::gmtime(reading), minutes < 0 ? '-' : '+',
                     std::abs(minutes) / 60, std::abs(minutes) % 60);
}

std::time_t only_time_showing(std::string_view text, std::time_t reading) {
  const std::vector<std::time_t> times = times_showing(reading);
  if (times.empty()) refuse_moment(text, "was skipped when the clocks changed");
  if (times.size() > 1) {
    fail(Fault::kUsage,
         "the time \"{}\" is ambiguous, since it came twice when the clocks changed; write {} for "
         "the first or {} for the second",
         printable(text), with_zone(reading, times[0]), with_zone(reading, times[1]));
  }
  return times[0];
}

std::time_t reading_of(std::string_view text, const std::tm& fields) {
  std::tm normal = fields;
  const std::time_t reading = timegm(&normal);
  if (normal.tm_mday != fields.tm_mday || normal.tm_sec != fields.tm_sec) {
    refuse_moment(text, "is not in the calendar");
  }
  return reading;
}

// `rest` is the text in lower case.
Timestamp parse_dated(std::string_view text, std::string rest, Timestamp now) {
  std::tm fields{};
  if (take_form(rest, "yesterday", fields)) {
    const std::time_t day = local_reading_at(now.seconds) / kSecondsInDay - 1;
    fields = fmt::gmtime(day * kSecondsInDay);
  } else if (!take_form(rest, "%Y-%m-%d", fields) || fields.tm_year < 70) {
    const bool is_date = std::ranges::count_if(text, [](char letter) {
                           return letter == '/' || letter == '.' || letter == '-';
                         }) >= 2;
    refuse_moment(text, is_date ? "is ambiguous" : "is not understood");
  }
  if (rest.empty()) return end_of_day(text, reading_of(text, fields));

  const bool has_clock = (take_form(rest, " t", fields) || rest.starts_with(' ')) &&
                         std::ranges::any_of(kClockForms, [&](const char* form) {
                           return take_form(rest, form, fields);
                         });
  if (!has_clock) refuse_moment(text, "is not understood");
  const bool has_seconds = std::ranges::count(text.substr(0, text.size() - rest.size()), ':') > 1;
  const std::uint32_t nanoseconds = has_seconds ? take_fraction(rest) : 0;
  const std::time_t reading = reading_of(text, fields);
  if (rest.empty()) return {only_time_showing(text, reading), nanoseconds};

  // Reports name the local zone by its letters, and people paste that back.
  for (const std::time_t time : times_showing(reading)) {
    if (to_lower(format_time(time)).ends_with(fmt::format(" {}", trim(rest))))
      return {time, nanoseconds};
  }
  std::tm zone{};
  const bool has_zone = std::ranges::any_of(std::array{" z", " utc", "%z"}, [&](const char* form) {
    return take_form(rest, form, zone);
  });
  if (!has_zone || !rest.empty()) refuse_moment(text, "is not understood");
  return {reading - zone.tm_gmtoff, nanoseconds};
}

}  // namespace

Timestamp parse_moment(std::string_view text, Timestamp now) {
  tzset();
  text = trim(text);
  const std::string lower = to_lower(text);
  if (!lower.ends_with("ago")) return parse_dated(text, lower, now);
  const std::optional<Duration> age = parse_duration(lower.substr(0, lower.size() - 3));
  if (!age) refuse_moment(text, "is not understood");
  const Duration then = std::chrono::seconds(now.seconds) + Duration(now.nanoseconds) - *age;
  const auto seconds = std::chrono::floor<std::chrono::seconds>(then);
  return {seconds.count(), static_cast<std::uint32_t>((then - seconds).count())};
}

}  // namespace strewfs
