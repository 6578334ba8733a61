#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "jobs/history/snapshot_table.h"
#include "tests/simulation/oracle.h"

namespace strewfs::simulation {

// Knows which snapshots must exist, and what each must show for as long as it does.
class SnapshotOracle {
 public:
  explicit SnapshotOracle(Journal& journal) : journal_(journal) {}

  // Returns a new name, for a snapshot of a state from place `first` in the oracle's history on.
  std::string begin_creation(std::size_t first);
  // The history had `size` states by then.
  void end_creation(const std::string& name, std::size_t size, bool succeeded);
  void begin_deletion(const std::string& name);
  void end_deletion(const std::string& name);

  // Takes note of those that the volume has made by itself, of states that lost to its history.
  // Their stripes were nobody's until then, so only what `is_whole` now is promised to stay.
  void notice(const CatalogView& catalog, const std::function<bool(const StripeRecord&)>& is_whole);

  // A machine that is up to date lists these.
  void check_list(const std::vector<Snapshot>& listed);
  void check_files(const std::string& name, Vfs& vfs, const std::vector<SharedState>& history);

  // Whether it was acknowledged, and nobody has tried to delete it.
  bool is_promised(const std::string& name) const;
  // Whether it came with stripes that were damaged or collected already.
  bool is_flawed(const std::string& name) const { return entries_.at(name).is_flawed; }
  bool has_had_flawed() const { return has_had_flawed_; }

  // From now on a journal may lack the catalog that it was made to. Its snapshot may then
  // have only the files that it changed.
  void allow_salvage() { allows_salvage_ = true; }

 private:
  struct Entry {
    // The states that it may show, as places in the history. One, once it has been read.
    std::size_t first = 0;
    std::size_t end = SIZE_MAX;
    bool is_owners = false;
    CommitId kept_at;  // one that is not the owner's may be deleted and made again
    bool is_acknowledged = false;
    bool is_doomed = false;
    bool is_deleted = false;
    bool is_flawed = false;
  };

  Journal& journal_;
  std::map<std::string, Entry> entries_;
  bool has_had_flawed_ = false;
  bool allows_salvage_ = false;
};

}  // namespace strewfs::simulation
