#pragma once

#include <cstdint>

#include "jobs/site.h"

// Mends markers and the log. What is damaged is replaced under a new name, never written over.
namespace strewfs {

// Stores the catalog as a fresh checkpoint, and trims all that came before.
void renew_log(const Worksite& site);

// Each returns how many objects it found wanting; a later check says whether they still are.
std::uint64_t repair_markers(const Worksite& site);
std::uint64_t repair_log(const Worksite& site, bool quick);

}  // namespace strewfs
