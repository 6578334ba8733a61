#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace strewfs {

// `text` with control characters and invalid UTF-8 written as \xNN: safe for a terminal or JSON.
std::string printable(std::string_view text);

std::string to_lower(std::string_view text);
std::string_view trim(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
// The non-empty pieces of `text` between separators.
std::vector<std::string_view> split(std::string_view text, char separator);

// "512 B", "1.5 MiB".
std::string format_size(std::uint64_t size_bytes);
// "250 ms", "30 s", "2 h".
std::string format_duration(Duration duration);
// Seconds since 1970, in local time.
std::string format_time(std::int64_t seconds);
// "1 backend", "3 backends".
std::string count_of(std::uint64_t count, std::string_view noun);

}  // namespace strewfs
