#include "jobs/history/fork_snapshots.h"

#include "base/log.h"
#include "jobs/history/fork_rebuild.h"
#include "jobs/history/snapshots.h"
#include "log/head.h"
#include "log/runs.h"

namespace strewfs {
namespace {

Snapshot named_like(const Snapshot& snapshot, bool is_rebuilt) {
  std::string name = snapshot.name;
  if (is_rebuilt) {
    name = name.substr(0, kMaxNameBytes - kRebuiltSuffix.size()).append(kRebuiltSuffix);
  }
  return {.name = std::move(name),
          .time = snapshot.time,
          .origin = snapshot.is_point() ? Snapshot::Origin::kForkPoint : snapshot.origin};
}

}  // namespace

ForkSnapshots::ForkSnapshots(MetadataWriter& metadata, StripeStore& stripes,
                             const Progress& progress, const Commit& fork, Catalog& theirs,
                             const Listing& objects, SharedStripes& shared)
    : metadata_(metadata),
      stripes_(stripes),
      progress_(progress),
      fork_(fork),
      theirs_(theirs),
      objects_(objects),
      shared_(shared),
      head_(metadata.head()) {}

std::vector<Run> ForkSnapshots::gap_of(const Snapshot& snapshot) const {
  return find_gap(metadata_.replicas(), {.runs = snapshot.runs}, objects_);
}

void ForkSnapshots::keep_all() {
  secure_own();
  for (const Snapshot& snapshot : all_snapshots(theirs_)) {
    if (snapshot.is_within(fork_.kept)) adopt(snapshot);
  }
}

void ForkSnapshots::secure_own() {
  const auto is_let_go = [&](const Run& run) {
    return fork_.accounts_for(run.origin()) != Truth::kNo &&
           std::ranges::count(fork_.kept, run) == 0;
  };
  for (const Snapshot& snapshot : all_snapshots(*metadata_.view())) {
    if (std::ranges::none_of(snapshot.runs, is_let_go)) continue;
    const std::vector<Run> gap = gap_of(snapshot);
    if (std::ranges::any_of(gap, is_let_go)) mend_own(snapshot, gap);
  }
  if (std::ranges::any_of(head_.kept, is_let_go)) copy_kept_runs(metadata_, progress_, is_let_go);
}

// If the fork knew the snapshot, it has deleted it, or else stored it anew and `adopt` takes that.
void ForkSnapshots::mend_own(const Snapshot& snapshot, const std::vector<Run>& gap) {
  const bool was_known = fork_.accounts_for(snapshot.kept_at) != Truth::kNo;
  if (!was_known) keep(named_like(snapshot, true), *rebuild(snapshot, gap, /*is_own=*/true));
  if (!metadata_.replicas().is_everyone(objects_.answered)) return;  // one may yet have the runs
  delete_snapshot(metadata_, snapshot.name);
  if (was_known && !snapshot.is_point()) {
    log::warning("the snapshot {} was deleted on another machine", snapshot.name);
  }
}

void ForkSnapshots::adopt(const Snapshot& snapshot) {
  const auto is_common = [&](CommitId origin) {
    return is_from_before_fork(origin, fork_, head_) == Truth::kYes;
  };
  const bool was_known = is_common(snapshot.kept_at);
  if (was_known && std::ranges::all_of(snapshot.runs, is_common, &Run::origin)) return;

  const std::vector<Run> gap = gap_of(snapshot);
  Snapshot copy = named_like(snapshot, !gap.empty());
  for (const std::string& name : {snapshot.name, copy.name}) {
    const std::optional<Snapshot> namesake = find_snapshot(*metadata_.view(), name);
    if (namesake && namesake->time == snapshot.time) return;
  }
  if (find_snapshot(*metadata_.view(), copy.name)) {
    copy.name = fmt::format("{}-{}", conflict_name(fork_.id), copy.name);
  }
  for (const Run& run : gap) {
    if (is_from_before_fork(run.origin(), fork_, head_) == Truth::kNo) refuse_early(run);
  }
  if (!gap.empty()) {
    if (!was_known) keep(copy, *rebuild(snapshot, gap, /*is_own=*/false));
    return;
  }
  const std::unique_ptr<Catalog> tree = metadata_.make_scratch();
  walk_catalog(theirs_, make_key(Table::kStripe),
               [&](const Record& record) { tree->load(record); });
  read_catalog(metadata_.replicas(), {.runs = snapshot.runs}, [&](const Record& record) {
    if (is_tree_key(record.key)) tree->load(record);
  });
  keep(copy, *tree);
}

// The side that trimmed the runs has merged them into its own tree.
std::unique_ptr<Catalog> ForkSnapshots::rebuild(const Snapshot& snapshot,
                                                const std::vector<Run>& gap, bool is_own) {
  std::unique_ptr<Catalog> donor = metadata_.make_scratch();
  const auto upkeep = metadata_.hold_log_upkeep();
  const Commit head = metadata_.head();
  for (const bool from_fork : {true, false}) {
    const RecordSink take = [&](const Record& record) {
      if (is_tree_key(record.key) ? from_fork == is_own : table_of(record.key) == Table::kStripe) {
        donor->load(record);
      }
    };
    from_fork ? walk_catalog(theirs_, "", take) : read_catalog(metadata_.replicas(), head, take);
  }
  Commit pinned = is_own ? head : fork_;
  pinned.runs = snapshot.runs;
  log::warning("two machines wrote at once, and the log of {} was trimmed under it; it is rebuilt",
               snapshot.name);
  return rebuild_fork(metadata_, progress_, pinned, gap, std::move(donor), is_own ? fork_ : head);
}

void ForkSnapshots::keep(Snapshot copy, Catalog& tree) {
  shared_.mend_tree(tree);
  keep_other_state(metadata_, stripes_, progress_, std::move(copy),
                   [&](const RecordSink& sink) { walk_catalog(tree, "", sink); });
}

}  // namespace strewfs
