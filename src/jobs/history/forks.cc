// Keeps what another machine wrote apart from this history. For each fork:
//
//   1. Read its catalog, or rebuild it if the volume has trimmed its base (fork_rebuild.h).
//   2. Save what either side needs of the stripes that the other has freed (shared_stripes.h).
//   3. Keep its snapshots (fork_snapshots.h), and then its files as one more, unless the volume has
//   them all.
//   4. Record it as absorbed, which lets its log be trimmed.
//
// Each step can be done again after a crash, until the last is committed.

#include "jobs/history/forks.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "jobs/history/fork_rebuild.h"
#include "jobs/history/fork_snapshots.h"
#include "jobs/history/shared_stripes.h"
#include "jobs/history/snapshots.h"
#include "jobs/members/place_history.h"
#include "log/log_upkeep.h"
#include "log/runs.h"
#include "pool/numbered_names.h"

namespace strewfs {
namespace {

class Absorption {
 public:
  Absorption(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
             Duration grace, Commit fork)
      : metadata_(metadata),
        stripes_(stripes),
        progress_(progress),
        grace_(grace),
        fork_(std::move(fork)) {}

  void run() {
    read_fork();
    if (theirs_) keep();
    if (is_provisional_) require_grace_to_have_passed();
    const auto upkeep = metadata_.hold_log_upkeep();
    absorb(metadata_.log(), metadata_.replicas(), fork_);
  }

 private:
  void keep() {
    shared_.emplace(metadata_, stripes_, progress_, fork_, *theirs_, objects_);
    shared_->follow_encodings();
    const bool is_volume_whole = shared_->mend_volume();
    ForkSnapshots(metadata_, stripes_, progress_, fork_, *theirs_, objects_, *shared_).keep_all();
    adopt_places();
    // Absorbing is itself a change, so two machines that both absorb a fork make another.
    if (is_provisional_ || !is_volume_whole || has_files_of_its_own()) keep_files();
    metadata_.commit_own();
  }

  // Else the other machine would record its own paths at every mount, and so fork again.
  void adopt_places() {
    const JobTransaction job = metadata_.begin_job();
    PlaceHistory places(*job);
    places.learn(PlaceHistory(*theirs_));
    places.record(*job);
  }

  void keep_files() {
    shared_->mend_tree(*theirs_);
    const Timestamp time = is_provisional_ ? metadata_.clock().calendar() : fork_.time;
    keep_other_state(metadata_, stripes_, progress_,
                     {.name = name_, .time = time, .origin = Snapshot::Origin::kFork},
                     [&](const RecordSink& sink) { walk_catalog(*theirs_, "", sink); });
    log::warning("two machines wrote at once; the other history is kept as the snapshot {}", name_);
  }

  // A deletion shows in the folder's inode.
  bool has_files_of_its_own() const {
    const Divergence& divergence = shared_->divergence_of_fork();
    if (divergence.is_complete && !divergence.changes_files) return false;
    bool differs = false;
    walk_catalog(*theirs_, "", [&](const Record& record) {
      if (differs || !is_file_key(record.key)) return;
      differs = metadata_.view()->get(record.key) != record.value;
    });
    return differs;
  }

  void require_grace_to_have_passed() const {
    const Timestamp made = require_snapshot(*metadata_.view(), name_).time;
    if (std::chrono::seconds(metadata_.clock().calendar().seconds - made.seconds) < grace_) {
      fail(Fault::kUnavailable,
           "more of the history in {} may yet arrive, so its log is kept for gc_grace", name_);
    }
  }

  // 1. The fork's catalog.

  void read_fork() {
    const auto upkeep = metadata_.hold_log_upkeep();
    Replicas& replicas = metadata_.replicas();
    const Commit head = metadata_.head();
    objects_ = list_log_and_runs(replicas);
    replicas.require_quorum(objects_.answered);
    // Its log may be all that the volume can be read from.
    for (const Run& run : find_gap(replicas, head, objects_)) refuse_early(run);
    const std::vector<Run> gap = find_gap(replicas, fork_, objects_);
    for (const Run& run : gap) {
      const Truth is_base = is_from_before_fork(run.origin(), fork_, head);
      if (is_base == Truth::kNo) refuse_early(run);
      if (is_base == Truth::kUnknown) is_provisional_ = true;
    }
    name_ = conflict_name(fork_.id);
    if (gap.empty()) {
      theirs_ = metadata_.make_scratch();
      read_catalog(replicas, fork_, [&](const Record& record) { theirs_->load(record); });
      return;
    }
    // With fewer runs missing, a provisional snapshot has another name, and so is made anew.
    if (is_provisional_) name_ += fmt::format("-{}", gap.size());
    name_ += kRebuiltSuffix;
    if (is_provisional_ && find_snapshot(*metadata_.view(), name_)) return;
    auto donor = metadata_.make_scratch();
    const std::vector<Run> earlier = find_earlier_part(head);
    read_catalog(replicas, head, [&](const Record& record) {
      if (is_tree_key(record.key) ? earlier.empty() : table_of(record.key) == Table::kStripe) {
        donor->load(record);
      }
    });
    if (!earlier.empty())
      read_runs(replicas, earlier, [&](const Record& record) { donor->load(record); });
    theirs_ = rebuild_fork(metadata_, progress_, fork_, gap, std::move(donor), head);
  }

  // The tree of the latest snapshot that the same history became when less of it had arrived.
  std::vector<Run> find_earlier_part(const Commit& head) const {
    for (const CommitId tip : std::views::reverse(head.absorbed)) {
      if (!fork_.descends_from(tip).value_or(false)) continue;
      for (const std::string_view suffix : {std::string_view(), kRebuiltSuffix}) {
        const std::string name = conflict_name(tip).append(suffix);
        if (const auto found = find_snapshot(*metadata_.view(), name)) return found->runs;
      }
    }
    return {};
  }

  MetadataWriter& metadata_;
  StripeStore& stripes_;
  const Progress& progress_;
  const Duration grace_;
  const Commit fork_;
  std::string name_;
  // The fork is older than the lineage, so a missing run may be late rather than trimmed.
  bool is_provisional_ = false;
  Listing objects_;
  std::unique_ptr<Catalog> theirs_;  // null if its provisional snapshot exists already
  std::optional<SharedStripes> shared_;
};

}  // namespace

void absorb_forks(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                  Duration grace) {
  Replicas& replicas = metadata.replicas();
  const Listing listing = replicas.list(kLogFolder);
  std::optional<Error> failure;
  for (const Commit& fork : find_forks(replicas, metadata.head(), listing)) {
    // It may have overtaken this writer, or differ from the last one only by a mount.
    if (const Commit head = metadata.head(); fork.id > head.id || !is_fork(fork, head)) continue;
    try {
      Absorption(metadata, stripes, progress, grace, fork).run();
    } catch (const Error& error) {
      if (error.fault() != Fault::kUnavailable && error.fault() != Fault::kCorrupt) throw;
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

std::string describe_conflict(std::string_view snapshot_name) {
  const bool is_rebuilt = snapshot_name.ends_with(kRebuiltSuffix);
  return fmt::format(
      "two machines wrote at once, and the other history{} is the snapshot {}; copy out what you "
      "need, checking any file named *{}, then delete it",
      is_rebuilt ? ", laid over this one," : "", snapshot_name, kUncertainSuffix);
}

}  // namespace strewfs
