#pragma once

#include <map>
#include <string>
#include <vector>

#include "log/commit.h"
#include "log/replicas.h"
#include "log/segment.h"
#include "meta/record.h"

namespace strewfs {

// Stores records, given in key order, as a run: a few parts at a time, each on a quorum. A table
// that fills a part has its parts to itself, so that the small tables are cheap to fetch.
//
// A commit has mostly new inodes, and a few old ones such as their directories. A part with both
// would span all numbers between, and be fetched in vain for each. So a part ends at such a gap.
class RunWriter {
 public:
  // `run` gives the new run its name and last sequence.
  RunWriter(Replicas& replicas, const Run& run);

  void add(std::string_view key, const std::optional<std::string>& value);
  Run finish();

 private:
  // A place in the records of no closed part, and the key before it.
  struct Border {
    std::size_t offset = 0;
    std::string key_before;
  };

  void note_gap_before(std::string_view key);
  void close_part_at_wide_gap();
  void close_part(std::size_t size_bytes, std::string last_key);
  std::string seal_part(std::uint32_t part, const Segment& segment);

  Replicas& replicas_;
  Run run_;
  Segment part_zero_;  // its records are those of no closed part
  std::vector<std::pair<ObjectName, SealedObject>> unsent_;
  std::string last_key_;
  Border table_start_;  // of the last key's table
  Border widest_gap_;   // between that table's inode numbers
  std::uint64_t widest_gap_width_ = 0;
  bool is_table_large_ = false;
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
