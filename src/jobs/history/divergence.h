#pragma once

#include <vector>

#include "jobs/history/snapshot_table.h"
#include "log/replicas.h"

namespace strewfs {

// What one history has done that another knows nothing of, as far as its runs still tell.
struct Divergence {
  // Its oldest runs, which the other accounts for. They make up an earlier state of its catalog.
  std::vector<Run> base;
  // False if a checkpoint or a missing run hides a part of what follows.
  bool is_complete = false;
  StripeSet freed;
  // Moving a file's bytes changes no file.
  bool changes_files = false;
};

// Whether a change to the record at `key` shows in the file tree. Every write changes an inode.
bool is_file_key(std::string_view key);

// Reads the runs of `side` that `other` does not account for. The log's upkeep must be held off.
Divergence find_divergence(Replicas& replicas, const Commit& side, const Commit& other,
                           const Listing& objects);

}  // namespace strewfs
