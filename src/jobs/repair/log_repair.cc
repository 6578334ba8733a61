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
void renew_tree(const Worksite& site, Snapshot snapshot) {
  const std::scoped_lock upkeep(site.log_upkeep);
  const Run old = snapshot.tree;
  RunWriter copy(site.replicas(), site.log.name_run(old.last_sequence));
  read_runs(site.replicas(), {old},
            [&](const Record& record) { copy.add(record.key, record.value); });
  snapshot.tree = copy.finish();
  read_runs(site.replicas(), {snapshot.tree}, [](const Record&) {});

  std::vector<Run> kept = site.head().kept;
  kept.push_back(snapshot.tree);
  site.log.publish_kept(kept);
  put_snapshot(site.vfs.lock().catalog, snapshot);
  site.commit();
  std::erase(kept, old);
  site.log.publish_kept(kept);
}

void renew_trees(const Worksite& site, const std::set<ObjectName>& flawed) {
  const std::vector<Snapshot> snapshots = all_snapshots(site.vfs.lock().catalog);
  for (const Snapshot& snapshot : snapshots) {
    if (!is_flawed(snapshot.tree, flawed)) continue;
    site.progress("storing a snapshot's file tree anew");
    try {
      renew_tree(site, snapshot);
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;  // with no copy left, the next check names it
    }
  }
}

}  // namespace

void renew_log(const Worksite& site) {
  const std::scoped_lock upkeep(site.log_upkeep);
  // The first checkpoint keeps the old runs as its fallback; the second keeps only the first.
  for (int pass = 0; pass < 2; ++pass) {
    site.progress("storing a fresh checkpoint");
    merge(site.log, site.replicas(), site.head().runs);
  }
  site.replicas().settle();
  trim(site.log, site.replicas());
}

std::uint64_t repair_markers(const Worksite& site) {
  const MarkerHealth health = check_markers(site);
  site.replicas().require_no_ban();  // the check may have met a newer format
  if (health.mendable.empty()) return 0;
  for (const auto& [member, id] : health.mendable) {
    // It exists, but a directory without a marker takes no object until it is told so.
    survey<Done>(site.clock(), {member}, [](Backend& backend, Call& call) {
      if (backend.list(std::string(kMarkerFolder), call).empty()) backend.create(call);
      return Done();
    });
  }
  reshare_key(site.volume, site.log, {.vouched = health.mendable});
  site.volume.watch(site.store.timeout, true);
  return health.mendable.size();
}

std::uint64_t repair_log(const Worksite& site, bool quick) {
  const std::uint64_t wanting = check_log(site, quick).problems.size();
  if (wanting == 0) return 0;
  {
    const std::scoped_lock upkeep(site.log_upkeep);
    replicate(site.replicas(), site.head());
  }
  if (const std::set<ObjectName> flawed = check_log(site, quick).flawed; !flawed.empty()) {
    drop_unused_trees(site);
    renew_trees(site, flawed);
    renew_log(site);
  }
  return wanting;
}

}  // namespace strewfs
