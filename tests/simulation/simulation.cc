#include "tests/simulation/simulation.h"

#include <utility>

#include "log/lease.h"
#include "pool/backend_health.h"
#include "tests/simulation/jobs.h"
#include "tests/simulation/status_check.h"

namespace strewfs::simulation {
namespace {

constexpr int kSteps = 70;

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

bool knows_backends(const Daemon& daemon, const Config& config) {
  const auto place = [](const BackendConfig& backend) {
    return std::get<DirectoryOptions>(backend.options.place).path;
  };
  return std::ranges::equal(daemon.config().backends, config.backends, {}, place, place);
}

// Whether another machine has replaced one of its backends.
bool lacks_newcomer(Daemon& daemon) {
  const auto is_outsider = [](const auto& member) { return member->health().is_outsider(); };
  const auto is_unknown = [&](const MemberRecord& record) {
    return find_member(daemon.members(), record.id) == nullptr;
  };
  return std::ranges::any_of(daemon.members().list(), is_outsider) &&
         std::ranges::any_of(head_of(daemon).membership.members, is_unknown);
}

bool has_quorum(Daemon& daemon) {
  const Replicas& replicas = daemon.metadata().replicas();
  return replicas.is_quorum(replicas.online());
}

// Its owner mounts again, with the new passphrase.
void note_shut_out(Simulation& run, Machine& machine) {
  run.journal.note("mount shut out");
  const auto has_it = [&](const auto& guest) { return guest.second == machine.passphrase; };
  if (std::ranges::any_of(run.guests, has_it) &&
      machine.daemon->metadata().volume().keys().ring->writing_ban()) {
    run.journal.violate("machine {} is shut out, though its slot is served", machine.number);
  }
}

}  // namespace

Simulation::Simulation(const Options& options)
    : World(options), harsh(chance.one_in(2)), status_looks(chance.one_in(3)) {
  if (layout.is_local) journal.note("run with local durability");
  journal.note(harsh ? "run with lasting damage" : "run with passing faults");
  for (const Policy& policy : config.policies.policies) {
    journal.note(fmt::format("policy under {}", traits_of(policy.coding.scheme).name));
    if (policy.dedup()) journal.note("policy with dedup");
    if (policy.compression) journal.note("policy with compression");
  }
  choose_frail();
  // Each run leaves some actions out, so that the others get further.
  for (const Action& action : everyday_actions()) actions_.push_back(action);
  for (const auto table : {fault_actions(), hardship_actions(), disk_actions(), job_actions(),
                           snapshot_actions(), administration_actions()}) {
    for (const Action& action : table) {
      if (!chance.one_in(4)) actions_.push_back(action);
    }
  }
  network.before_call = [this](const Request& request) { on_call(request); };
}

void Simulation::choose_frail() {
  frail = providers();
  while (harsh && std::ssize(frail) > least_parity) {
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
  ++step_count;
  // While one machine is held up in a call, all the others may have crashed.
  const auto can_act = [](const Machine& machine) {
    return !machine.doomed && machine.doing == Machine::Doing::kNothing;
  };
  if (std::ranges::none_of(machines, can_act)) reap();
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
  reap();
  for (Machine& machine : machines) {
    if (!suits(machine, Action::On::kRunning)) continue;
    // Its owner mounts again, with a config that has the members of today.
    if (machine.has_caught_up && !change && !knows_backends(*machine.daemon, config)) {
      crash(machine);
      continue;
    }
    check_status(*this, machine, status_looks ? Look::kAtBackends : Look::kNone);
  }
}

bool Simulation::is_amid_call() const {
  return std::ranges::any_of(
      machines, [](const Machine& machine) { return machine.doing != Machine::Doing::kNothing; });
}

void Simulation::reap() {
  for (Machine& machine : machines) {
    if (machine.doing != Machine::Doing::kNothing) continue;
    if (!machine.doomed && machine.is_shut_out()) note_shut_out(*this, machine);
    if (machine.doomed || machine.is_shut_out()) crash(machine);
  }
}

void Simulation::interrupt(std::function<bool(Machine&, const Request&)> interruption) {
  interruption_ = std::move(interruption);
  counts_only_changes_ = chance.one_in(2);
  calls_until_interruption_ = chance.below((counts_only_changes_ ? 6 : 20) << chance.below(4));
}

void Simulation::interrupt_now(std::function<bool(Machine&, const Request&)> interruption) {
  interruption_ = std::move(interruption);
  calls_until_interruption_ = 0;
}

void Simulation::on_call(const Request& request) {
  const auto caller = std::ranges::find(machines, &request.line,
                                        [](const Machine& machine) { return machine.line.get(); });
  if (!interruption_ || caller->doing == Machine::Doing::kNothing) return;
  // It has just become the writer, which the oracle learns only when its periodic tasks return.
  if (caller->awaits_quorum() && !caller->daemon->read_only()) return;
  if (caller->is_offline && !caller->daemon->is_offline()) return;
  if (calls_until_interruption_ > 0) {
    const bool is_change = request.verb == Verb::kPut || request.verb == Verb::kRemove;
    if (is_change || !counts_only_changes_) --calls_until_interruption_;
    return;
  }
  auto interruption = std::exchange(interruption_, nullptr);
  if (!interruption(*caller, request)) interruption_ = std::move(interruption);
}

bool Simulation::can_have_quorum() const {
  return layout.backends.size() - unmarked.size() >=
         quorum_for(layout.backends.size(), most_parity);
}

void Simulation::end_passing_faults() {
  journal.note("all passing faults end");
  interruption_ = nullptr;
  for (Machine& machine : machines) {
    machine.disk_changes_left.reset();
    machine.disk->condition = SimulatedDisk::Condition::kFine;
  }
  for (const std::vector<Provider*>& some : {providers(), frail}) {
    for (Provider* provider : some) {
      provider->weather = Weather::kFine;
      provider->capacity_bytes.reset();
    }
  }
}

Machine* Simulation::settle() {
  end_passing_faults();
  Machine* writer = insist_on_writer();
  if (writer != nullptr && (!change || change->names.empty()) && lacks_newcomer(*writer->daemon)) {
    crash(*writer);  // its owner mounts again, with a config that has the members of today
    writer = insist_on_writer();
  }
  if (writer != nullptr && change) finish_member_change(*this, *writer);
  return writer;
}

Machine* Simulation::insist_on_writer() {
  clock.sleep_for(kDefaultLeaseTerm + std::chrono::seconds(1));
  Machine* writer = nullptr;
  for (Machine& machine : machines) {
    mend_line(machine);
    if (machine.is_offline && change) crash(machine);
    if (machine.writes() && !oracle->is_overtaken(machine.number)) writer = &machine;
  }
  // Under local durability one that was overtaken must be able to go on as well.
  if (Machine& other = chance.pick(machines);
      other.writes() && layout.is_local && !change && knows_backends(*other.daemon, config)) {
    writer = &other;
  }
  if (!change && !can_have_quorum()) return nullptr;
  const bool may_need_recovery = change && change->may_cost_quorum;

  if (writer != nullptr) calmly(*writer, [] {});
  if (writer != nullptr &&
      (writer->is_offline || (layout.is_local && oracle->is_contested(writer->number)))) {
    // Its first try may only teach it who the members are by now, or whose lease it must outwait.
    write(*writer);
    fsync(*writer);
    run_periodic_tasks(*writer);
    clock.sleep_for(kDefaultLeaseTerm + std::chrono::seconds(1));
    if (!writer->writes()) writer = nullptr;
  }
  if (writer != nullptr && change) {
    // Retaking the lease may show that a newcomer is a member, which the next probe then admits.
    run_periodic_tasks(*writer);
    calmly(*writer, [] {});
  }
  if (writer != nullptr && (!may_need_recovery || has_quorum(*writer->daemon))) {
    run_periodic_tasks(*writer);
  }
  if (writer != nullptr && writer->writes() &&
      (!may_need_recovery || has_quorum(*writer->daemon))) {
    write(*writer);
    const Failure failure = fsync(*writer);
    if (!failure) return writer;
    const bool can_merge = layout.is_local && !change && !writer->is_shut_out();
    if (!oracle->is_contested(writer->number) || can_merge) {
      journal.violate("fsync fails though all backends are back: {}", failure->what());
    }
  }
  writer = writer != nullptr ? writer : &chance.pick(machines);
  crash(*writer);
  Failure failure = may_need_recovery ? recover_without_leavers(*this, *writer) : std::nullopt;
  if (!failure) failure = mount_writer(*writer);
  // A higher parity may need the member that is gone. `strewfs backend` does not take it up.
  if (failure && change && most_parity > least_parity) {
    failure = mount_writer(*writer, /*break_lease=*/false, /*keep_policies=*/true);
  }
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
  check_by_scrub(*this);
  if (harsh) {
    for (Provider* provider : frail) provider->objects.clear();
  }
  lose_state(machines[0]);
  if (const Failure failure = mount_reader(machines[0])) {
    journal.violate("the backends alone do not give the volume: {}", failure->what());
  }
  check_snapshots();
}

}  // namespace strewfs::simulation
