// What people do that rests on the local disk, and what goes wrong with that disk.
#include "base/file.h"
#include "journal/directory.h"
#include "tests/simulation/simulation.h"

namespace strewfs::simulation {
namespace {

using Condition = SimulatedDisk::Condition;

void save_files(Simulation& run, Machine& machine) {
  for (int count = run.chance.between(1, 3); count > 0 && !machine.doomed; --count) {
    run.save(machine, /*syncs=*/run.chance.one_in(3));
  }
  if (run.chance.one_in(4)) run.sync_disk(machine);
}

// Enough for several batches.
void save_much(Simulation& run, Machine& machine) {
  for (int count = run.chance.between(6, 20); count > 0 && !machine.doomed; --count) {
    run.chance.one_in(3) ? run.edit(machine) : run.write(machine);
  }
  if (!machine.doomed) run.save(machine, /*syncs=*/run.chance.one_in(2));
}

void mount_again(Simulation& run, Machine& machine) {
  if (run.layout.is_local && run.chance.one_in(2)) {
    run.mount_offline(machine);
  } else if (!run.chance.one_in(5)) {
    run.mount_writer(machine, run.chance.one_in(2));
  }
}

void save_and_die(Simulation& run, Machine& machine) {
  save_files(run, machine);
  if (!machine.doomed && run.chance.one_in(2)) run.write(machine);
  run.chance.one_in(2) ? run.cut_power(machine) : run.crash(machine);
  mount_again(run, machine);
}

void die_at_the_disk(Simulation& run, Machine& machine) {
  machine.disk_changes_left = run.chance.below(run.chance.one_in(2) ? 8 : 40);
}

void leave_for_later(Simulation& run, Machine& machine) {
  if (!run.layout.is_local) return;
  save_much(run, machine);
  if (machine.doomed) return;
  machine.daemon->leave_unsent(true);
  run.close(machine, /*leaves_unsent=*/true);
  if (run.chance.one_in(3)) run.cut_power(machine);
  mount_again(run, machine);
}

void work_offline(Simulation& run, Machine& machine) {
  if (!run.layout.is_local) return;
  run.chance.one_in(2) ? run.crash(machine) : void(run.close(machine));
  if (run.mount_offline(machine) || !machine.writes()) return;
  if (!run.chance.one_in(3)) save_much(run, machine);
  Machine& other = run.chance.pick(run.machines);
  if (!other.daemon && other.doing == Machine::Doing::kNothing && run.chance.one_in(2) &&
      !run.mount_writer(other, true) && other.writes()) {
    if (!run.chance.one_in(4)) run.write(other);
    run.close(other);
  }
  if (!machine.daemon || machine.doomed || run.chance.one_in(3)) return;
  run.mend_line(machine);
  run.run_periodic_tasks(machine);
}

void change_disk(Simulation& run, Machine& machine) {
  const bool fills = run.chance.one_in(2);
  machine.disk->condition = fills ? Condition::kFull : Condition::kFailing;
  run.journal.note(fills ? "local disk filled" : "local disk failing");
}

void mend_disks(Simulation& run, Machine& /*machine*/) {
  for (Machine& machine : run.machines) {
    if (machine.disk->condition != Condition::kDead) machine.disk->condition = Condition::kFine;
  }
}

void damage_state(Simulation& run, Machine& machine) {
  std::vector<std::string> paths;
  for (const char* name : {"/catalog", "/catalog.seals", "/volume"}) {
    if (access((machine.state_dir + name).c_str(), F_OK) == 0)
      paths.push_back(machine.state_dir + name);
  }
  for (const SegmentFile& segment : segments_in(journal_in(machine.state_dir))) {
    paths.push_back(segment.path);
  }
  if (!paths.empty()) run.damage_file(machine, run.chance.pick(paths), run.chance.draw());
}

// Onto the machine that it was made of, or another.
void restore_state(Simulation& run, Machine& machine) {
  if (!run.backup) return;
  run.restore_state(machine);
  mount_again(run, machine);
}

constexpr std::array kDiskActions = {
    Action{12, Action::On::kWriter, save_files},
    Action{3, Action::On::kWriter, save_much},
    Action{5, Action::On::kWriter, save_and_die},
    Action{3, Action::On::kRunning, die_at_the_disk},
    Action{1, Action::On::kIdle, die_at_the_disk},
    Action{1, Action::On::kIdle, [](Simulation& run, Machine& machine) { run.cut_power(machine); }},
    Action{2, Action::On::kWriter, leave_for_later},
    Action{3, Action::On::kWriter, work_offline},
    Action{2, Action::On::kWriter, change_disk},
    Action{6, Action::On::kAny, mend_disks},
    Action{1, Action::On::kIdle, damage_state},
    Action{2, Action::On::kWriter,
           [](Simulation& run, Machine& machine) { run.back_up_state(machine); }},
    Action{2, Action::On::kIdle, restore_state},
};

}  // namespace

std::span<const Action> disk_actions() {
  return kDiskActions;
}

}  // namespace strewfs::simulation
