#pragma once

#include <optional>
#include <string>

#include "fs/graft.h"
#include "fs/vfs.h"
#include "jobs/history/snapshot_table.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"

namespace strewfs {

struct RestoreOrder {
  std::string path;         // absolute, within the volume
  std::string destination;  // the same; empty for `path`
  // The source: the last snapshot or point from up to that time, or else the one of that name.
  std::optional<Timestamp> at;
  std::string snapshot;
};

struct RestoreReport {
  Snapshot source;
  Graft::Tally tally;
  std::optional<Snapshot> undo;  // has what was replaced, if anything was
};

// Brings a file or tree back as it was, in one step, and commits. What is there is replaced, once a
// snapshot or a point has it.
RestoreReport restore(MetadataWriter& metadata, Vfs& vfs, const Progress& progress,
                      const RestoreOrder& order);

}  // namespace strewfs
