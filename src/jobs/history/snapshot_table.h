#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "jobs/history/stripe_set.h"
#include "log/commit.h"
#include "meta/catalog.h"

// Table::kSnapshot. A snapshot is a list of runs that make up a file tree, and the stripes that
// the tree needs. It holds them by number: they may be repaired or encoded anew, but their records
// must stay in the stripe table, and none may be condemned.
//
// A state of this history is *pinned*: its runs are a commit's own, and holds.h has its stripes. A
// state from elsewhere is stored as one run, and lists its stripes itself.
namespace strewfs {

struct Snapshot {
  enum class Origin : std::uint8_t {
    kOwner = 0,
    kFork = 1,       // the losing one of two histories
    kUnsent = 2,     // a journal that another writer overtook
    kPoint = 3,      // of history, which is taken and thinned by itself
    kUndo = 4,       // a point from just before a restore, which is not thinned
    kForkPoint = 5,  // a point that a fork has brought or damaged, so the volume never had it
  };

  std::string name;  // the record's key
  Timestamp time;    // for a point, when its files last changed
  Origin origin = Origin::kOwner;
  std::vector<Run> runs;  // oldest first; Commit::kept lists them
  std::uint64_t inodes = 0;
  std::uint64_t mapped_bytes = 0;
  std::vector<StripeRange> stripes;  // unless it is pinned
  CommitId kept_at;                  // a commit that kept its runs, just before its record came
  // Of one that is pinned:
  std::uint64_t serial = 0;  // among the holds, from 1 on
  CommitId last_file_change;
  std::string root;  // that inode's record, so that listing the snapshots fetches nothing

  bool is_point() const { return origin >= Origin::kPoint; }
  // Whether it has changes that never reached the volume, so that the owner should hear of it.
  bool is_other_state() const { return origin == Origin::kFork || origin == Origin::kUnsent; }
  // Whether `kept` has all its runs.
  bool is_within(const std::vector<Run>& kept) const;

  static void fields(auto& self, auto& wire) {
    Run only_run;  // of format 1
    wire(self.time, self.origin);
    Run::unsized_fields(only_run, wire);
    wire(self.inodes, self.mapped_bytes, self.stripes);
    if (wire.has_more()) {
      wire(self.runs, self.kept_at, self.serial, self.last_file_change, self.root);
    } else if constexpr (std::is_same_v<decltype(self), Snapshot&>) {
      self.runs = {only_run};
      self.kept_at = only_run.origin();
    }
  }
};

// Whether a snapshot keeps the record at `key`.
bool is_tree_key(std::string_view key);

std::optional<Snapshot> find_snapshot(const CatalogView& catalog, std::string_view name);
// The points too. Oldest first.
std::vector<Snapshot> all_snapshots(const CatalogView& catalog);
void put_snapshot(Catalog& catalog, const Snapshot& snapshot);
void erase_snapshot(Catalog& catalog, std::string_view name);

}  // namespace strewfs
