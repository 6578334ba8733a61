#include "cli/bench/timing.h"

#include <algorithm>
#include <ctime>
#include <limits>

namespace strewfs::bench {
namespace {

constexpr double kTickSeconds = 1e-9;

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * kTickSeconds;
}

}  // namespace

std::vector<double> race(const std::vector<Job>& jobs, int rounds) {
  std::vector<double> shortest(jobs.size(), std::numeric_limits<double>::infinity());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      jobs[i]();  // so that no job pays for the caches that the one before it left
      const double start = thread_seconds();
      jobs[i]();
      shortest[i] = std::min(shortest[i], std::max(thread_seconds() - start, kTickSeconds));
    }
  }
  return shortest;
}

}  // namespace strewfs::bench
