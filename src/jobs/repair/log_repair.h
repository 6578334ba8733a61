#pragma once

#include <cstdint>

#include "jobs/metadata.h"
#include "jobs/progress.h"

// Mends markers and the log. What is damaged is replaced under a new name, never written over.
namespace strewfs {

// Stores the catalog as a fresh checkpoint, and trims all that came before.
void renew_log(MetadataWriter& metadata, const Progress& progress);

// Each returns how many objects it found wanting; a later check says whether they still are.
std::uint64_t repair_markers(MetadataWriter& metadata, const Progress& progress);
std::uint64_t repair_log(MetadataWriter& metadata, const Progress& progress, bool quick);

}  // namespace strewfs
