#include "daemon/recovery.h"

#include <algorithm>

#include "daemon/claimant.h"
#include "daemon/recorded_policies.h"
#include "jobs/members/membership.h"

namespace strewfs {

Recovery recover_volume(Config config, const OpenOptions& options, bool dry_run,
                        const Environment& environment) {
  using Access = OpenOptions::Access;
  if (!dry_run) require_private_key(config.signature);
  OpenVolume open(std::move(config), environment,
                  {.access = dry_run ? Access::kRead : Access::kWrite});
  Replicas& replicas = open.volume.replicas();
  open.volume.watch(patience_of(open.config), true);  // a slow backend is not a lost one
  const Head head = find_head(replicas, open.remembered);
  open.volume.set_roster(head.commit.roster);
  const std::vector<Member*> online = replicas.online();

  Recovery recovery{.had_quorum = replicas.is_quorum(online), .last_commit = head.commit.time};
  std::vector<MemberId> lost;
  for (const Roster::Seat& seat : head.commit.roster.seats) {
    const bool survives = std::ranges::count(online, seat.id, &Member::id) > 0;
    (survives ? recovery.survivors : recovery.lost).push_back(seat.name);
    if (!survives) lost.push_back(seat.id);
  }
  if (recovery.had_quorum) return recovery;
  if (online.empty()) replicas.require_quorum(online);
  recovery.may_lack_commits = lost.size() >= head.commit.roster.quorum;

  open.check_rollback(head, options.accept_rollback);
  open.load_catalog("", head.commit);  // or there would be nothing to go on from
  const int parity = recorded_policies(*open.catalog, head.commit.roster).largest_parity();
  Roster roster = head.commit.roster;
  for (const MemberId id : lost) roster = without_seat(std::move(roster), id, parity);
  if (dry_run) return recovery;

  LogWriter log(replicas, this_process(open.state.identity()));
  log.reform(head.commit.id, roster, options.break_lease);
  open.remember(log.head().id);
  return recovery;
}

}  // namespace strewfs
