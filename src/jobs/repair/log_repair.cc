#include "jobs/repair/log_repair.h"

#include <algorithm>

#include "jobs/history/snapshot_table.h"
#include "jobs/history/snapshots.h"
#include "jobs/scrub/metadata_check.h"
#include "log/log_upkeep.h"
#include "log/runs.h"
#include "pool/survey.h"
#include "volume/reshare.h"

namespace strewfs {
namespace {

bool is_flawed(const Run& run, const std::set<ObjectName>& flawed) {
  for (std::uint32_t part = 0; part < run.part_count; ++part) {
    if (flawed.contains(run.part_name(part))) return true;
  }
  return false;
}

// Both trees are kept while the snapshot's record changes from one to the other.
void renew_tree(MetadataWriter& metadata, Snapshot snapshot) {
  const auto upkeep = metadata.hold_log_upkeep();
  const Run old = snapshot.tree;
  RunWriter copy(metadata.replicas(), metadata.log().name_run(old.last_sequence));
  read_runs(metadata.replicas(), {old},
            [&](const Record& record) { copy.add(record.key, record.value); });
  snapshot.tree = copy.finish();
  read_runs(metadata.replicas(), {snapshot.tree}, [](const Record&) {});

  std::vector<Run> kept = metadata.head().kept;
  kept.push_back(snapshot.tree);
  metadata.log().publish_kept(kept);
  put_snapshot(*metadata.begin_job(), snapshot);
  metadata.commit();
  std::erase(kept, old);
  metadata.log().publish_kept(kept);
}

void renew_trees(MetadataWriter& metadata, const Progress& progress,
                 const std::set<ObjectName>& flawed) {
  const std::vector<Snapshot> snapshots = all_snapshots(*metadata.view());
  for (const Snapshot& snapshot : snapshots) {
    if (!is_flawed(snapshot.tree, flawed)) continue;
    progress("storing a snapshot's file tree anew");
    try {
      renew_tree(metadata, snapshot);
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;  // with no copy left, the next check names it
    }
  }
}

}  // namespace

void renew_log(MetadataWriter& metadata, const Progress& progress) {
  const auto upkeep = metadata.hold_log_upkeep();
  // The first checkpoint keeps the old runs as its fallback; the second keeps only the first.
  for (int pass = 0; pass < 2; ++pass) {
    progress("storing a fresh checkpoint");
    merge(metadata.log(), metadata.replicas(), metadata.head().runs);
  }
  metadata.replicas().settle();
  trim(metadata.log(), metadata.replicas());
}

std::uint64_t repair_markers(MetadataWriter& metadata, const Progress& progress) {
  const MarkerHealth health = check_markers(metadata, progress);
  metadata.replicas().require_no_ban();  // the check may have met a newer format
  if (health.mendable.empty()) return 0;
  for (const auto& [member, id] : health.mendable) {
    // It exists, but a directory without a marker takes no object until it is told so.
    survey<Done>(metadata.clock(), {member}, [](Backend& backend, Call& call) {
      if (backend.list(std::string(kMarkerFolder), call).empty()) backend.create(call);
      return Done();
    });
  }
  reshare_key(metadata.volume(), metadata.log(), {.vouched = health.mendable});
  metadata.look_at_markers();
  return health.mendable.size();
}

std::uint64_t repair_log(MetadataWriter& metadata, const Progress& progress, bool quick) {
  const std::uint64_t wanting = check_log(metadata, progress, quick).problems.size();
  if (wanting == 0) return 0;
  {
    const auto upkeep = metadata.hold_log_upkeep();
    replicate(metadata.replicas(), metadata.head());
  }
  if (const std::set<ObjectName> flawed = check_log(metadata, progress, quick).flawed;
      !flawed.empty()) {
    drop_unused_trees(metadata);
    renew_trees(metadata, progress, flawed);
    renew_log(metadata, progress);
  }
  return wanting;
}

}  // namespace strewfs
