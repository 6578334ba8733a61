// Making, reading and deleting snapshots and points of history.
#include "jobs/history/points.h"
#include "jobs/history/snapshots.h"
#include "tests/simulation/jobs.h"

namespace strewfs::simulation {
namespace {

std::optional<std::string> pick_snapshot(Simulation& run, Machine& machine) {
  std::vector<Snapshot> listed = all_snapshots(*machine.daemon->vfs().catalog().view());
  std::erase_if(listed, std::mem_fn(&Snapshot::is_point));
  return listed.empty() ? std::nullopt : std::optional(run.chance.pick(listed).name);
}

void make_snapshot(Simulation& run, Machine& machine) {
  std::string name;
  const Failure failure = try_job(
      run, machine, {"snapshot create", [&](Daemon& daemon, const Progress& progress) {
                       name = run.snapshots.begin_creation(run.oracle->history().size() - 1);
                       daemon.maintain(progress, [&](MetadataWriter& metadata, StripeStore&,
                                                     const Progress& told) {
                         create_snapshot(metadata, told, name);
                       });
                     }});
  run.snapshots.end_creation(name, run.oracle->history().size(), !failure);
}

void drop_snapshot(Simulation& run, Machine& machine) {
  const std::optional<std::string> name = pick_snapshot(run, machine);
  if (!name) return;
  run.snapshots.begin_deletion(*name);
  if (run.chance.one_in(3)) plan_crash_soon(run);
  const Job job = maintenance_job("snapshot delete",
                                  [&](MetadataWriter& metadata, StripeStore&, const Progress&) {
                                    delete_snapshot(metadata, *name);
                                  });
  if (!try_job(run, machine, job)) run.snapshots.end_deletion(*name);
}

// The reader stays, and so must follow the stripes as they are encoded anew.
void mount_snapshot(Simulation& run, Machine& writer) {
  const std::optional<std::string> name = pick_snapshot(run, writer);
  Machine& reader = run.chance.pick(run.machines);
  if (name && !reader.daemon && reader.doing == Machine::Doing::kNothing)
    run.mount_reader(reader, *name);
}

void drop_history(Simulation& run, Machine& machine) {
  if (!run.history) return;
  if (run.chance.one_in(3)) plan_crash_soon(run);
  try_job(
      run, machine,
      maintenance_job("history drop", [&](MetadataWriter& metadata, StripeStore&, const Progress&) {
        std::vector<std::string> names = points_before(*metadata.view(), std::nullopt);
        std::erase_if(names, [&](const std::string&) { return run.chance.one_in(2); });
        run.points.release(names);
        drop_points(metadata, names);
      }));
}

// By more than any history is kept for, and in either direction.
void jump_clock(Simulation& run, Machine& /*machine*/) {
  if (!run.history || run.is_amid_call()) return;
  run.clock.ahead = std::chrono::days(40) * (run.chance.between(0, 6) - 2);
  run.journal.note("clock jumped");
}

constexpr std::array kSnapshotActions = {
    Action{1, Action::On::kWriter, drop_history},
    Action{2, Action::On::kAny, jump_clock},
    Action{5, Action::On::kWriter, make_snapshot},
    Action{3, Action::On::kWriter, drop_snapshot},
    Action{2, Action::On::kWriter, mount_snapshot},
    Action{1, Action::On::kAny, [](Simulation& run, Machine&) { run.check_snapshots(); }},
};

}  // namespace

std::span<const Action> snapshot_actions() {
  return kSnapshotActions;
}

}  // namespace strewfs::simulation
