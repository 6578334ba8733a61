// Changes of the key, the parity and the members.
#include "jobs/members/key_change.h"
#include "tests/simulation/jobs.h"

namespace strewfs::simulation {
namespace {

Job key_job(std::string name, std::function<Reshare(Metadata&)> plan) {
  return maintenance_job(
      std::move(name),
      [plan = std::move(plan)](MetadataWriter& metadata, StripeStore&, const Progress& progress) {
        change_key(metadata, progress, plan(metadata));
      });
}

Job reshare_job(Config edited) {
  return key_job("key reshare", [edited = std::move(edited)](Metadata& metadata) {
    return plan_reshare(metadata, edited);
  });
}

void run_reshare(Simulation& run, Machine& machine) {
  try_job(run, machine, reshare_job(run.config));
}

// Why a new machine cannot open the volume with `passphrase`.
Failure try_passphrase(Simulation& run, const std::string& passphrase) {
  const std::vector<std::string> current = std::exchange(run.passphrases, {passphrase});
  Failure failure;
  try {
    run.visit("", [](Daemon&) {});
  } catch (const Error& error) {
    failure = error;
  }
  run.passphrases = current;
  return failure;
}

// Runs a command on the slots. If nothing came between, it then tries the `old` passphrases and the
// guests', and lets the other mounts follow.
Failure change_slots(Simulation& run, Machine& machine, const Job& job,
                     const std::vector<std::string>& old = {}) {
  const std::uint64_t start = run.step_count;
  Failure failure = try_job(run, machine, job);
  if (failure || run.change || run.step_count != start) return failure;
  for (const std::string& passphrase : old) {
    const Failure refusal = try_passphrase(run, passphrase);
    // Where the passphrase has been dropped, the volume opens for all.
    if (!refusal && !run.passphrases.front().empty())
      run.journal.violate("the old passphrase \"{}\" opens the volume", passphrase);
    if (refusal) run.journal.note("old passphrase refused", refusal->what());
  }
  for (const auto& [name, passphrase] : run.guests) {
    const Failure refusal = try_passphrase(run, passphrase);
    if (refusal) run.journal.violate("the slot {} does not open: {}", name, refusal->what());
    run.journal.note("kept slot verified");
  }
  for (Machine& other : run.machines) {
    if (!other.daemon || other.daemon->wants_to_write() || other.doomed) continue;
    const std::uint32_t before = head_of(*other.daemon).key_in_force;
    run.check_reader(other);
    if (head_of(*other.daemon).key_in_force != before)
      run.journal.note("mount followed a rotation");
  }
  return std::nullopt;
}

// A rotation is often met by a mount that is running. False if the writer has gone meanwhile.
bool is_ready_for_rotation(Simulation& run, Machine& machine) {
  if (run.is_amid_call()) return false;
  Machine& other = run.chance.pick(run.machines);
  if (!other.daemon) run.mount_reader(other);
  run.reap();
  return machine.writes();
}

bool may_lack_passphrase(const Simulation& run) {
  return std::ranges::count(run.passphrases, "") > 0;
}

// From the moment it starts, either passphrase may be the one.
void run_passwd(Simulation& run, Machine& machine) {
  if (!is_ready_for_rotation(run, machine)) return;
  const bool drops =
      run.layout.size() - run.most_parity >= 2 && !run.change && run.chance.one_in(3);
  const std::string fresh = drops ? "" : fmt::format("word{}", run.step_count);
  std::vector<std::string> old = run.passphrases;
  std::erase(old, fresh);
  run.passphrases = old;
  run.passphrases.insert(run.passphrases.begin(), fresh);
  if (drops) run.guests.clear();
  const Job job = key_job("key passwd", [&](Metadata& metadata) {
    return plan_rotation(metadata, drops ? "*" : "default", fresh);
  });
  if (change_slots(run, machine, job, old)) return;
  run.passphrases = {fresh};
  run.layout.passphrase = fresh;
  run.apply_layout();
}

void run_key_add(Simulation& run, Machine& machine) {
  if (run.is_amid_call() || may_lack_passphrase(run)) return;
  const std::string name = fmt::format("guest{}", run.step_count);
  const Job job =
      key_job("key add", [&](Metadata& metadata) { return plan_new_slot(metadata, name, name); });
  if (!change_slots(run, machine, job)) run.guests[name] = name;
}

void run_key_remove(Simulation& run, Machine& machine) {
  if (run.is_amid_call()) return;
  if (may_lack_passphrase(run)) return run_passwd(run, machine);
  if (run.guests.size() < 2) run_key_add(run, machine);
  if (run.guests.empty() || !is_ready_for_rotation(run, machine)) return;
  const auto guest = run.guests.extract(run.guests.begin());
  const Job job = key_job("key remove",
                          [&](Metadata& metadata) { return plan_rotation(metadata, guest.key()); });
  change_slots(run, machine, job, {guest.mapped()});
}

void run_key_rotate(Simulation& run, Machine& machine) {
  if (!is_ready_for_rotation(run, machine)) return;
  change_slots(run, machine,
               key_job("key rotate", [](Metadata& metadata) { return plan_rotation(metadata); }));
}

// The next mount or restripe takes it up.
void change_parity(Simulation& run, Machine& /*machine*/) {
  if (!is_in_order(run)) return;
  Layout edited = run.layout;
  if (edited.has_twins()) return;
  edited.parity = 3 - edited.parity;
  if (edited.parity >= edited.size()) return;
  if (edited.needs_passphrase() && may_lack_passphrase(run)) return;
  Machine* writer = run.settle();
  if (writer == nullptr || !heal(run, *writer)) return;
  run.journal.note(edited.parity > run.layout.parity ? "parity raised" : "parity lowered");
  run.layout = edited;
  run.redraw_policies();
  run.least_parity = std::min(run.least_parity, edited.parity);
  run.most_parity = std::max(run.most_parity, edited.parity);
  run.choose_frail();
  insist_on_job(run, *writer, reshare_job(run.config));
}

void change_members(Simulation& run, Machine& /*machine*/) {
  begin_member_change(run);
  const auto writer = std::ranges::find_if(run.machines, &Machine::writes);
  if (writer != run.machines.end() && run.chance.one_in(2)) try_member_change(run, *writer);
}

// It would give up a backend that is merely away, so the owner first sees that none is.
void run_recover(Simulation& run, Machine& machine) {
  if (!run.change || !run.change->may_cost_quorum || run.is_amid_call()) return;
  run.end_passing_faults();
  if (run.chance.one_in(2)) plan_crash(run);
  if (!recover_without_leavers(run, machine) && !machine.doomed) run.mount_writer(machine);
}

constexpr std::array kAdministrationActions = {
    Action{2, Action::On::kWriter, run_reshare},
    Action{3, Action::On::kWriter, run_passwd},
    Action{1, Action::On::kWriter, change_parity},
    Action{2, Action::On::kAny, change_members},
    Action{15, Action::On::kWriter, try_member_change},
    Action{10, Action::On::kIdle, run_recover},
    Action{2, Action::On::kWriter, run_key_add},
    Action{6, Action::On::kWriter, run_key_remove},
    Action{3, Action::On::kWriter, run_key_rotate},
};

}  // namespace

std::span<const Action> administration_actions() {
  return kAdministrationActions;
}

}  // namespace strewfs::simulation
