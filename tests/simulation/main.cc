// simulate FIRST COUNT   runs that many seeds, names those that fail, and counts what happened
// simulate SEED          replays one, printing each event and backend call
#include <unistd.h>

#include <charconv>
#include <cstdio>

#include "base/log.h"
#include "tests/simulation/coverage.h"
#include "tests/simulation/simulation.h"

namespace strewfs::simulation {
namespace {

std::optional<std::uint64_t> parse_number(std::string_view text) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

constexpr std::uint64_t kSeedsForCoverage = 300;
constexpr unsigned kLongestSeedSeconds = 60;  // a deadlock ends the program by SIGALRM

int run_seeds(std::uint64_t first, std::uint64_t count, bool verbose) {
  log::set_level(verbose ? log::Level::kDebug : log::Level::kOff);
  Tally tally;
  int failures = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    fmt::print(stderr, "seed {}\r", seed);  // the last one shown is that of an abort or a hang
    if (!verbose) alarm(kLongestSeedSeconds);
    Simulation simulation({.seed = seed, .verbose = verbose});
    simulation.run();
    for (const auto& [event, times] : simulation.journal.tally()) tally[event] += times;
    if (const auto& violation = simulation.journal.violation()) {
      fmt::print("seed {} fails ({}): {}\n", seed, simulation.layout.describe(), *violation);
      std::fflush(stdout);
      ++failures;
    }
  }
  for (const auto& [event, times] : verbose ? Tally() : tally) {
    fmt::print("{:10} {}\n", times, event);
  }
  fmt::print("{} of {} seeds failed\n", failures, count);
  if (count < kSeedsForCoverage) return failures > 0 ? 1 : 0;
  const std::vector<std::string> gaps = find_gaps_in_coverage(tally);
  for (const std::string& event : gaps) fmt::print("no seed shows: {}\n", event);
  return failures > 0 || !gaps.empty() ? 1 : 0;
}

}  // namespace
}  // namespace strewfs::simulation

int main(int argc, char** argv) {
  using namespace strewfs::simulation;
  const auto first = argc == 2 || argc == 3 ? parse_number(argv[1]) : std::nullopt;
  const auto count = argc == 3 ? parse_number(argv[2]) : 1;
  if (!first || !count) {
    fmt::print(stderr, "usage: simulate FIRST COUNT, or simulate SEED to replay one\n");
    return 2;
  }
  return run_seeds(*first, *count, argc == 2);
}
