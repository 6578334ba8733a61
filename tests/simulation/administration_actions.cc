// Changes of the key, the parity and the members.
#include "jobs/members/key_change.h"
#include "tests/simulation/jobs.h"

namespace strewfs::simulation {
namespace {

Job reshare_job(Config edited) {
  return maintenance_job(
      "key reshare",
      [edited = std::move(edited)](MetadataWriter& metadata, StripeStore&, const Progress&) {
        reshare_key(metadata.volume(), metadata.log(), plan_reshare(metadata, edited));
      });
}

void run_reshare(Simulation& run, Machine& machine) {
  try_job(run, machine, reshare_job(run.config));
}

void check_refused(Simulation& run, const std::vector<std::string>& old) {
  const std::vector<std::string> current = std::exchange(run.passphrases, old);
  try {
    run.visit("", [&](Daemon&) { run.journal.violate("an old passphrase opens the volume"); });
  } catch (const Error& error) {
    run.journal.note("old passphrase refused", error.what());
  }
  run.passphrases = current;
}

// From the moment it starts, either passphrase may be the one.
void run_passwd(Simulation& run, Machine& machine) {
  if (run.is_amid_call()) return;
  const bool drops =
      run.layout.size() - run.most_parity >= 2 && !run.change && run.chance.one_in(3);
  const std::string fresh = drops ? "" : fmt::format("word{}", run.step_count);
  std::vector<std::string> old = run.passphrases;
  std::erase(old, fresh);
  run.passphrases = old;
  run.passphrases.insert(run.passphrases.begin(), fresh);
  const std::uint64_t start = run.step_count;
  const Failure failure = try_job(
      run, machine,
      maintenance_job("key passwd", [&](MetadataWriter& metadata, StripeStore&, const Progress&) {
        std::optional<StretchedPassphrase> stretched;
        if (!drops)
          stretched = stretch_new_passphrase(Secret(std::string(fresh)), kCheapCost,
                                             metadata.runtime().random);
        reshare_key(metadata.volume(), metadata.log(), plan_passphrase(metadata, stretched));
      }));
  if (failure) return;
  run.passphrases = {fresh};
  run.layout.passphrase = fresh;
  run.apply_layout();
  if (!old.empty() && !run.change && run.step_count == start) check_refused(run, old);
}

// The next mount or restripe takes it up.
void change_parity(Simulation& run, Machine& /*machine*/) {
  if (!is_in_order(run)) return;
  Layout edited = run.layout;
  if (edited.has_twins()) return;
  edited.parity = 3 - edited.parity;
  if (edited.parity >= edited.size()) return;
  if (edited.needs_passphrase() && std::ranges::count(run.passphrases, "") > 0) return;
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
    Action{2, Action::On::kWriter, run_reshare},        Action{3, Action::On::kWriter, run_passwd},
    Action{1, Action::On::kWriter, change_parity},      Action{2, Action::On::kAny, change_members},
    Action{15, Action::On::kWriter, try_member_change}, Action{10, Action::On::kIdle, run_recover},
};

}  // namespace

std::span<const Action> administration_actions() {
  return kAdministrationActions;
}

}  // namespace strewfs::simulation
