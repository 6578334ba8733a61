#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "cli/bench/table.h"

// Speeds are MB/s (10^6 bytes) of the object's own bytes, on one thread.
namespace strewfs::bench {

struct Effort {
  std::size_t object_bytes;  // whole rows at every k
  std::vector<int> data_counts;
  int rounds;
};

struct Experiment {
  std::string_view name;
  Table (*run)(const Effort&);
};

std::vector<Experiment> all_experiments();

Table chunking(const Effort& effort);

}  // namespace strewfs::bench
