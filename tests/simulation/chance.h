#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <random>
#include <string>

namespace strewfs::simulation {

// Draws from a seed, alike with every standard library.
class Chance {
 public:
  explicit Chance(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t draw() { return engine_(); }
  std::uint64_t below(std::uint64_t bound) { return draw() % bound; }
  int between(int least, int most) { return least + static_cast<int>(below(most - least + 1)); }
  bool one_in(std::uint64_t count) { return below(count) == 0; }

  std::string noise(std::size_t size_bytes) {
    std::string bytes(size_bytes, '\0');
    std::ranges::generate(bytes, [&] { return static_cast<char>(draw()); });
    return bytes;
  }

  auto& pick(auto& range) { return *std::next(std::begin(range), below(std::size(range))); }

  // A row of `table`, as likely as its `weight` says.
  auto& pick_by_weight(auto& table) {
    std::uint64_t total = 0;
    for (const auto& row : table) total += row.weight;
    std::uint64_t ticket = below(total);
    auto row = std::begin(table);
    for (; ticket >= row->weight; ++row) ticket -= row->weight;
    return *row;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace strewfs::simulation
