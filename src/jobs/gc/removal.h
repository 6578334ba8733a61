#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "jobs/condemned.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"

// The second step of deletion, and the search for what was never listed. Nothing else removes a
// share that a commit may have named.
namespace strewfs {

struct Removal {
  std::uint64_t objects = 0;
  std::uint64_t freed_bytes = 0;
  std::uint64_t waiting_bytes = 0;    // condemned, and still stored
  std::optional<Timestamp> next_due;  // when the next grace ends
  std::vector<std::string> obstacles;
};

// Removes what was condemned at least `grace` ago, once a quorum holds the commit that says so. A
// record stays until every member has removed its objects or left the volume.
Removal remove_condemned(MetadataWriter& metadata, const Progress& progress, Duration grace);
// Counts what is due now. `remove_condemned` looks again, since the job condemns more before it.
Removal count_due(Metadata& metadata, Duration grace);

struct Orphans {
  std::vector<CondemnedObject> objects;
  std::optional<std::string> obstacle;  // why none can be told; then there are no objects
};

// Shares of closed epochs that no record names, as crashes leave them. It takes a complete view.
// The caller condemns them, so that a commit comes before their removal: that voids any journal
// that may name them, and the grace gives a fork time to show.
Orphans find_orphans(Metadata& metadata, const Progress& progress);

}  // namespace strewfs
