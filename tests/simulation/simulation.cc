#include "tests/simulation/simulation.h"

#include <utility>

#include "volume/lease.h"

namespace strewfs::simulation {
namespace {

constexpr int kSteps = 60;

bool suits(const Machine& machine, Action::On on) {
  if (machine.doing != Machine::Doing::kNothing || machine.doomed) return false;
  switch (on) {
    case Action::On::kAny:
      return true;
    case Action::On::kIdle:
      return !machine.daemon;
    case Action::On::kRunning:
      return machine.daemon != nullptr;
    case Action::On::kWriter:
      return machine.writes();
    case Action::On::kReader:
      return machine.daemon && !machine.writes();
  }
  return false;
}

}  // namespace

Simulation::Simulation(const Options& options) : World(options), harsh(chance.one_in(2)) {
  journal.note(harsh ? "run with lasting damage" : "run with passing faults");
  for (const Policy& policy : config.policies.policies) {
    journal.note(fmt::format("policy under {}", traits_of(policy.coding.scheme).name));
    if (policy.dedup()) journal.note("policy with dedup");
    if (policy.compression) journal.note("policy with compression");
  }
  choose_frail();
  // Each run leaves some actions out, so that the others get further.
  for (const Action& action : everyday_actions()) actions_.push_back(action);
  for (const Action& action : fault_actions()) {
    if (!chance.one_in(4)) actions_.push_back(action);
  }
  network.before_call = [this](const Request& request) { on_call(request); };
}

void Simulation::choose_frail() {
  frail = providers();
  while (harsh && std::ssize(frail) > layout.parity) {
    frail.erase(frail.begin() + chance.below(frail.size()));
  }
  damaged = false;
}

void Simulation::run() {
  mount_writer(machines[0]);
  for (int i = 0; i < kSteps && !journal.violation(); ++i) step();
  if (!journal.violation()) settle();
  if (!journal.violation()) check_from_backends_alone();
  network.before_call = nullptr;
}

void Simulation::step() {
  for (;;) {
    const Action& action = chance.pick_by_weight(actions_);
    std::vector<Machine*> suited;
    for (Machine& machine : machines) {
      if (suits(machine, action.on)) suited.push_back(&machine);
    }
    if (suited.empty()) continue;
    action.run(*this, *chance.pick(suited));
    break;
  }
  for (Machine& machine : machines) {
    if (machine.doomed && machine.doing == Machine::Doing::kNothing) crash(machine);
  }
}

void Simulation::interrupt(std::function<bool(Machine&, const Request&)> interruption) {
  interruption_ = std::move(interruption);
  calls_until_interruption_ = chance.below(chance.one_in(2) ? 20 : 120);
}

void Simulation::on_call(const Request& request) {
  const auto caller = std::ranges::find(machines, &request.line,
                                        [](const Machine& machine) { return machine.line.get(); });
  if (!interruption_ || caller->doing == Machine::Doing::kNothing) return;
  if (calls_until_interruption_ > 0) {
    --calls_until_interruption_;
    return;
  }
  auto interruption = std::exchange(interruption_, nullptr);
  if (!interruption(*caller, request)) interruption_ = std::move(interruption);
}

// It must see all sound providers return at once: a stripe that is written while one seems away
// may not survive damage to the frail as well.
void Simulation::mend_line(Machine& machine) {
  if (!machine.daemon || !std::exchange(machine.line->cut, false)) return;
  journal.note("line mended");
  calmly(machine, [] {});
}

bool Simulation::can_have_quorum() const {
  return layout.backends.size() - unmarked.size() >=
         quorum_for(layout.backends.size(), layout.parity);
}

Machine* Simulation::settle() {
  journal.note("all passing faults end");
  interruption_ = nullptr;
  for (Provider* provider : providers()) {
    provider->weather = Weather::kFine;
    provider->capacity_bytes.reset();
  }
  clock.sleep_for(Lease::kTerm + std::chrono::seconds(1));
  Machine* writer = nullptr;
  for (Machine& machine : machines) {
    mend_line(machine);
    if (machine.writes() && !oracle->is_overtaken(machine.number)) writer = &machine;
  }
  if (!can_have_quorum()) return nullptr;

  if (writer != nullptr) {
    calmly(*writer, [] {});
    run_chores(*writer);
    write(*writer);
    const Failure failure = fsync(*writer);
    if (!failure) return writer;
    if (!oracle->is_contested(writer->number)) {
      journal.violate("fsync fails though all backends are back: {}", failure->what());
    }
  }
  writer = writer != nullptr ? writer : &chance.pick(machines);
  crash(*writer);
  Failure failure = mount_writer(*writer);
  if (!failure && writer->writes()) failure = fsync(*writer);
  if (failure)
    journal.violate("no writer can start though all backends are back: {}", failure->what());
  return writer->writes() ? writer : nullptr;
}

void Simulation::check_from_backends_alone() {
  for (Machine& machine : machines) {
    if (machine.daemon && !machine.writes()) check_reader(machine);
    crash(machine);
    if (const Failure failure = mount_reader(machine)) {
      journal.violate("machine {} cannot read the volume: {}", machine.number, failure->what());
    }
    crash(machine);
  }
  if (harsh) {
    for (Provider* provider : frail) provider->objects.clear();
  }
  lose_state(machines[0]);
  if (const Failure failure = mount_reader(machines[0])) {
    journal.violate("the backends alone do not give the volume: {}", failure->what());
  }
}

}  // namespace strewfs::simulation
