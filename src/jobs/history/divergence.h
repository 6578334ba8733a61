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

// The name of the snapshot that the history which ends in `tip` becomes.
std::string conflict_name(CommitId tip);

// Whether `head` shares the commit `origin` of `fork`, or a run of that origin.
Truth is_from_before_fork(CommitId origin, const Commit& fork, const Commit& head);

// Throws kUnavailable, for a run that is still on its way.
[[noreturn]] void refuse_early(const Run& run);

// Whether a change to the record at `key` shows in the file tree. Every write changes an inode.
bool is_file_key(std::string_view key);

// Reads the runs of `side` that `other` does not account for. The log's upkeep must be held off.
Divergence find_divergence(Replicas& replicas, const Commit& side, const Commit& other,
                           const Listing& objects);

}  // namespace strewfs
