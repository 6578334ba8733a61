#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "backends/backend.h"

// Every object but a share is named "FOLDER/N-N...", each N being 16 hex digits.
namespace strewfs {

constexpr std::string_view kLeaseFolder = "lease";  // epoch, renewal; a want adds a number
constexpr std::string_view kLogFolder = "log";      // epoch, sequence
constexpr std::string_view kRunFolder = "run";      // epoch, number, part

ObjectName numbered_name(std::string_view folder, std::initializer_list<std::uint64_t> numbers);
// The numbers in such a name; none unless it has exactly `count`.
std::vector<std::uint64_t> numbers_in(const ObjectName& name, std::size_t count);

class Random;

// A number above `last` that no other writer is likely to draw: a counter, then 32 random bits.
// Epochs and generations are such numbers, so two writers never make one name, without a
// conditional put.
std::uint64_t draw_successor(std::uint64_t last, Random& random);

}  // namespace strewfs
