#pragma once

#include <string>
#include <vector>

#include "catalog/record.h"
#include "volume/commit.h"
#include "volume/replicas.h"

namespace strewfs {

// Stores records, given in key order, as a run: part by part, each on a quorum.
class RunWriter {
 public:
  // `run` gives the new run its name and last sequence.
  RunWriter(Replicas& replicas, const Run& run);

  void add(std::string_view key, const std::optional<std::string>& value);
  Run finish();

 private:
  Digest put_part(std::uint32_t part, std::vector<Digest> part_digests);

  Replicas& replicas_;
  Run run_;
  std::string records_;
  std::vector<Digest> part_digests_;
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
