#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "jobs/history/snapshot_table.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/scrub/stripe_check.h"
#include "jobs/stripe_store.h"

namespace strewfs {

// The first of many, and how many there were.
struct Lines {
  void add(std::string line, std::size_t limit);

  std::set<std::string> first;
  std::uint64_t left_out = 0;
};

// What is wrong with a volume.
struct ScrubReport {
  bool has_unreadable_data() const { return cold_mount_failure || !unreadable_files.first.empty(); }
  bool is_whole() const;

  std::uint64_t stripes = 0;  // that were checked
  std::uint64_t bytes = 0;    // written bytes in those
  std::uint64_t metadata_copies = 0;
  std::uint64_t bad_metadata_copies = 0;
  std::uint64_t bad_markers = 0;      // of backends that are known to be members all the same
  bool quick = false;                 // their contents were not read
  std::uint64_t skipped_stripes = 0;  // that a sample left out

  std::uint64_t damaged_stripes = 0;      // a share is damaged or missing
  std::uint64_t late_stripes = 0;         // of those: another machine's shares are not here yet
  std::uint64_t unreachable_stripes = 0;  // a share could not be seen
  std::uint64_t irregular_stripes = 0;    // written while a backend was away, or on one that left
  std::map<std::string, std::uint64_t> bad_shares;  // by backend
  std::optional<std::string> cold_mount_failure;
  Lines problems;
  // Paths; in a snapshot, after its name and a colon.
  Lines unreadable_files;
  Lines damaged_files;  // in damaged stripes, and still readable
};

// Adds up what checks find.
class Findings {
 public:
  Findings(Metadata& metadata, StripeStore& stripes, const Progress& progress,
           const CheckOptions& options);

  // One that was whole, or is now.
  void add_good(const ListedStripe& stripe);
  void add(const CheckedStripe& checked);
  void add_problem(std::string problem);
  // Checks the markers and the log, and rehearses a cold mount. Notes a check that read everything.
  ScrubReport finish(std::uint64_t skipped_stripes);

 private:
  void name_files(StripeNumber stripe, const std::vector<Range>& unreadable);
  void name_unreadable_files(const Snapshot& snapshot);
  void name_files_in_snapshots();

  Metadata& metadata_;
  StripeStore& stripes_;
  const Progress& progress_;
  const bool quick_;
  const Membership membership_;
  ScrubReport report_;
  std::map<StripeNumber, std::vector<Range>> unreadable_;
};

// Verifies shares, markers and the log on every backend, and changes nothing there. `visit` is
// shown each stripe that was checked.
ScrubReport scrub(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                  const CheckOptions& options,
                  const std::function<void(const CheckedStripe&)>& visit = nullptr);

}  // namespace strewfs
