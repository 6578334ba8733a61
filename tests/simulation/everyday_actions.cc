// What people do with a volume.
#include <cerrno>

#include "tests/simulation/idle_spell.h"
#include "tests/simulation/simulation.h"

namespace strewfs::simulation {
namespace {

using On = Action::On;

bool has_writer(Simulation& run) {
  return std::ranges::any_of(run.machines, [&](const Machine& machine) {
    return machine.writes() && !run.oracle->is_overtaken(machine.number);
  });
}

void edit_files(Simulation& run, Machine& machine) {
  for (int count = run.chance.between(1, 5); count > 0; --count) {
    const Failure failure = run.chance.one_in(3) ? run.write(machine) : run.edit(machine);
    const bool is_bad_read =
        failure && failure->fault() == Fault::kPosix && failure->to_errno() == EIO;
    if (is_bad_read && run.harsh && !machine.line->cut &&
        !run.oracle->is_overtaken(machine.number)) {
      run.journal.violate("a read fails though no more than `parity` backends do");
    }
  }
}

void write_and_fsync(Simulation& run, Machine& machine) {
  run.write(machine);
  run.fsync(machine);
}

// Enough commits for the log to be merged.
void fsync_often(Simulation& run, Machine& machine) {
  for (int count = run.chance.between(10, 34); count > 0; --count) {
    run.chance.one_in(4) ? run.write(machine) : run.edit(machine);
    if (run.fsync(machine)) break;
  }
  run.run_periodic_tasks(machine);
}

void let_time_pass(Simulation& run, Machine& machine) {
  run.clock.sleep_for(std::chrono::seconds(run.chance.between(0, run.chance.one_in(4) ? 30 : 6)));
  run.run_periodic_tasks(machine);
}

void mount(Simulation& run, Machine& machine) {
  if (has_writer(run) && !run.chance.one_in(8)) return;
  run.mount_writer(machine, run.chance.one_in(2));
}

void remount(Simulation& run, Machine& machine) {
  run.close(machine);
  run.mount_writer(machine);
}

void settle(Simulation& run, Machine& /*machine*/) {
  if (run.is_amid_call()) return;
  if (Machine* writer = run.settle()) run.check_writer(*writer);
}

// A writer's lease is still dormant for the actions that follow.
void leave_idle(Simulation& run, Machine& machine) {
  if (run.is_amid_call()) return;
  run.end_passing_faults();
  run.mend_line(machine);
  Machine* idler = machine.daemon->wants_to_write() ? run.settle() : &machine;
  if (idler == nullptr) return;
  if (spend_idle(run, *idler, std::chrono::minutes(run.chance.between(2, 7))) > Duration()) {
    run.journal.note(idler->writes() ? "writer kept the idle budget"
                                     : "reader kept the idle budget");
  }
  idler->daemon->activity().note_use();
}

constexpr std::array kActions = {
    Action{30, On::kWriter, edit_files},
    Action{12, On::kWriter, write_and_fsync},
    Action{8, On::kWriter, [](Simulation& run, Machine& machine) { run.fsync(machine); }},
    Action{2, On::kWriter, fsync_often},
    Action{1, On::kWriter, [](Simulation& run, Machine& machine) { run.scatter(machine); }},
    Action{14, On::kRunning, let_time_pass},
    Action{2, On::kRunning, leave_idle},
    Action{4, On::kReader, leave_idle},
    Action{12, On::kIdle, mount},
    Action{2, On::kWriter, remount},
    Action{2, On::kRunning, [](Simulation& run, Machine& machine) { run.close(machine); }},
    Action{1, On::kIdle, [](Simulation& run, Machine& machine) { run.mount_reader(machine); }},
    Action{2, On::kReader, [](Simulation& run, Machine& machine) { run.check_reader(machine); }},
    Action{2, On::kAny, settle},
};

}  // namespace

std::span<const Action> everyday_actions() {
  return kActions;
}

}  // namespace strewfs::simulation
