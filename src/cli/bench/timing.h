#pragma once

#include <functional>
#include <vector>

namespace strewfs::bench {

using Job = std::function<void()>;

// Runs the jobs in turn, `rounds` times over, and gives each one's shortest time in seconds of this
// thread's CPU. Other load can only lengthen a run, and taking turns lets it fall on all alike.
std::vector<double> race(const std::vector<Job>& jobs, int rounds);

}  // namespace strewfs::bench
