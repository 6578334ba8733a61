// How a replica takes changes without the backends, and finds its way back to them.
#include <algorithm>

#include "base/log.h"
#include "daemon/memory_budget.h"
#include "daemon/recorded_policies.h"
#include "daemon/replica.h"
#include "jobs/history/retention.h"
#include "jobs/history/snapshot_table.h"
#include "jobs/members/member_names.h"

namespace strewfs {

// A commit that was sent may have landed, so it counts as part of the base, and is sent again.
bool Replica::start_offline(const std::string& obstacle) {
  open_.catalog.install(nullptr);
  KeptCatalog::Found kept =
      KeptCatalog::open(open_.disk, open_.state.catalog_path(), open_.local_key(),
                        MemoryBudget(open_.config.memory_bytes).catalog_bytes);
  if (!kept.commit || !kept.is_durable) return false;
  Commit& commit = *kept.commit;
  std::optional<Base> acknowledged = Base::of(*kept.catalog, commit);
  offline_stamps_ = {acknowledged->stamp()};
  for (const std::string& marks : kept.unconfirmed_marks) {
    offline_stamps_.push_back(Base{from_wire<std::vector<Mark>>(marks)}.stamp());
  }
  for (const auto& [key, value] : kept.unconfirmed) kept.catalog->load({key, value});
  if (kept.unconfirmed.empty()) acknowledged.reset();
  if (!journal_->try_to_fit(Base::of(*kept.catalog, commit), acknowledged)) return false;

  open_.volume.set_membership(commit.membership);
  open_.catalog.install(std::move(kept.catalog));
  journal_->kept_catalog().resume(commit);
  commit.membership = name_members(commit.membership, open_.config, open_.members);
  follower_ = std::make_unique<LogFollower>(open_, commit, open_.state.catalog_path());
  make_vfs(commit.membership);
  if (!options_.keep_policies) {
    recorded_policies_ = choose_policies(*view(), commit.membership, open_.config,
                                         open_.volume.generation(), options_.allow_weaker);
    choose_history(*view(), open_.config.history, options_.allow_weaker);
  }
  vfs_->start_writing(recorded_policies_, [&](Catalog& catalog, Packer& packer) {
    for (const auto& [key, value] : kept.unconfirmed) catalog.branch().add_ready(key, value);
    journal_->replay(*vfs_, commit, packer, recorded_policies_);
  });
  journal_->start();
  is_offline_ = true;
  log::warning("mounting from the local disk, and keeping changes in the journal: {}", obstacle);
  const Lock lock(mutex_);
  obstacle_ = obstacle;
  return true;
}

// Some commits change no record. The waiting stripes were meant for the members as they were, and a
// snapshot in a commit that is to be sent again needs its tree.
bool Replica::can_go_on_from(const Commit& head) {
  const std::string stamp = Base::of(*open_.view_of(head), head).stamp();
  const std::vector<Snapshot> snapshots = all_snapshots(*view());
  const auto is_kept = [&](const Snapshot& snapshot) { return snapshot.is_within(head.kept); };
  return std::ranges::count(offline_stamps_, stamp) > 0 &&
         std::ranges::all_of(snapshots, is_kept) &&
         std::ranges::equal(head.membership.members, follower_->head().membership.members, {},
                            &MemberRecord::id, &MemberRecord::id);
}

// With nothing of its own to lose, the replica can follow the volume to its new state.
void Replica::leave_offline_base() {
  if (journal_->size_bytes() == 0 && vfs_->stop_writing()) {
    is_offline_ = false;
    return;
  }
  const Error overtaken(Fault::kPosix,
                        "the volume was changed elsewhere while this machine was away; unmount and "
                        "mount again, which keeps what was written here as a snapshot if it no "
                        "longer fits",
                        EROFS);
  vfs_->refuse_changes(overtaken);
  const Lock lock(mutex_);
  is_overtaken_ = true;
  throw Error(overtaken);
}

}  // namespace strewfs
