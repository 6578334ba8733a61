#pragma once

#include <string>
#include <vector>

#include "fs/vfs.h"
#include "tests/simulation/journal.h"

// Shows that the seeds reach what the simulation is there to test.
namespace strewfs::simulation {

// For a volume whose files have just been verified after a crash: notes how they are stored.
void note_what_survived(Journal& journal, Vfs& vfs);

// The events that a few hundred seeds must show, and that `tally` lacks.
std::vector<std::string> find_gaps_in_coverage(const Tally& tally);

}  // namespace strewfs::simulation
