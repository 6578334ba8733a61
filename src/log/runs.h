#pragma once

#include <map>
#include <string>
#include <vector>

#include "log/blocks.h"
#include "log/commit.h"
#include "log/replicas.h"
#include "meta/record.h"

namespace strewfs {

// Stores records, given in key order, as a run: a few parts at a time, each on a quorum.
class RunWriter {
 public:
  // `run` gives the new run its name and last sequence.
  RunWriter(Replicas& replicas, const Run& run);

  void add(std::string_view key, const std::optional<std::string>& value);
  Run finish();

 private:
  void close_part();

  Replicas& replicas_;
  Run run_;
  BlockWriter blocks_;
  Segment root_;
  std::vector<std::pair<ObjectName, SealedObject>> unsent_;
};

// Tells what a commit's objects must be, so that a forged one is never taken for a good copy.
class RunDigests {
 public:
  RunDigests(Replicas& replicas, const Commit& commit);

  // Nothing if it is no part of a run. It may fetch the run's part 0, and throws as that does.
  std::optional<std::string> of(const ObjectName& name);

 private:
  Replicas& replicas_;
  std::map<ObjectName, std::pair<Run, std::uint32_t>> parts_;
  std::map<ObjectName, std::vector<std::string>> listed_;  // by the name of part 0
};

// Hands `sink` the last word of `runs` on each key, deletions too, in key order. It holds only a
// few parts in memory.
void read_runs(Replicas& replicas, const std::vector<Run>& runs, const RecordSink& sink);

// Hands `sink` the whole catalog as of `commit`, in key order. If the checkpoint turns out to be
// lost, it goes on from the one before.
void read_catalog(Replicas& replicas, const Commit& commit, const RecordSink& sink);

// The runs that bring a catalog from `known` to `commit`. Nothing if it must be read anew.
std::optional<std::vector<Run>> runs_since(const Commit& commit, CommitId known);

}  // namespace strewfs
