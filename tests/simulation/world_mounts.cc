// How the world's machines start and end their processes, and what the oracle is told of that.
#include "daemon/recovery.h"
#include "journal/directory.h"
#include "tests/simulation/coverage.h"
#include "tests/simulation/world.h"

namespace strewfs::simulation {
namespace {

using Access = OpenOptions::Access;
using Doing = Machine::Doing;

// As the kernel would, so that the random operations have every file to choose from.
void look_up_all(Vfs& vfs, Model& model, const Image& image) {
  for (const auto& [path, file] : image) {
    if (path.empty()) continue;
    const std::size_t slash = path.rfind('/');
    const Place place{image.at(path.substr(0, slash)).id, std::string_view(path).substr(slash + 1)};
    vfs.names().lookup(place);
    model.lookup(place);
  }
}

bool has_journal(const Machine& machine) {
  return std::ranges::count(journals_in(machine.state_dir), journal_in(machine.state_dir)) > 0;
}

// This mount may have made a snapshot of it already.
bool has_set_one_aside(const Machine& machine) {
  const Epoch epoch = head_of(*machine.daemon).id.epoch;
  const auto is_new = [&](const Snapshot& snapshot) {
    return snapshot.origin == Snapshot::Origin::kUnsent && snapshot.kept_at.epoch == epoch;
  };
  return journals_in(machine.state_dir).size() > (has_journal(machine) ? 1U : 0U) ||
         std::ranges::any_of(all_snapshots(*machine.daemon->vfs().catalog().view()), is_new);
}

}  // namespace

Failure World::open(Machine& machine, std::string_view name, const OpenOptions& options) {
  return attempt(machine, Doing::kOpeningOrClosing, name, [&] {
    with_passphrase(machine, [&](const Environment& environment) {
      machine.daemon = std::make_unique<Daemon>(config_of(machine), options, environment);
    });
  });
}

void World::with_passphrase(Machine& machine, const std::function<void(const Environment&)>& job) {
  Environment environment = environment_of(machine);
  std::vector<std::string> untried = passphrases;
  if (&machine == &machines.back() && !guests.empty()) untried = {guests.begin()->second};
  for (;; untried.erase(untried.begin())) {
    machine.passphrase = untried.front();
    environment.passphrase = Secret(std::string(untried.front()));
    try {
      job(environment);
      return;
    } catch (const Error& error) {
      // The markers of an attempt that was cut short open, but do not give the key in force.
      const bool is_wrong =
          error.fault() == Fault::kDenied ||
          std::string_view(error.what()).find("s key number") != std::string::npos;
      if (!is_wrong || untried.size() == 1) throw;
    }
  }
}

void World::visit(const std::string& snapshot, const std::function<void(Daemon&)>& job) {
  Machine visitor{.state_dir = directory.path() + "/visitor"};
  visitor.disk.emplace(chance);
  remove_tree(visitor.state_dir);
  const bool before = std::exchange(network.calm, true);
  Failure failure;
  try {
    with_passphrase(visitor, [&](const Environment& environment) {
      Daemon daemon(config_of(visitor), {.snapshot = snapshot}, environment);
      job(daemon);
    });
  } catch (const Error& error) {
    failure = error;
  }
  network.calm = before;
  if (failure) throw Error(*failure);
}

Failure World::recover(Machine& machine, std::vector<std::string>& lost) {
  oracle->begin_mount(machine.number);
  Failure failure = attempt(machine, Doing::kOpeningOrClosing, "recover", [&] {
    with_passphrase(machine, [&](const Environment& environment) {
      const Recovery recovery =
          recover_volume(config_of(machine), {.break_lease = true}, false, environment);
      if (!recovery.had_quorum) lost = recovery.lost;
    });
  });
  oracle->contest(machine.number);
  return failure;
}

Failure World::mount_writer(Machine& machine, bool break_lease, bool keep_policies, Access access) {
  oracle->begin_mount(machine.number);
  Failure failure = open(machine, break_lease ? "mount breaking the lease" : "mount",
                         {.access = access,
                          .allow_weaker = true,
                          .break_lease = break_lease,
                          .keep_policies = chance.one_in(4) || keep_policies});
  oracle->contest(machine.number);
  return failure ? failure : take_up(machine);
}

Failure World::mount_offline(Machine& machine) {
  oracle->begin_mount(machine.number);
  const Failure failure = attempt(machine, Doing::kOpeningOrClosing, "mount with no line", [&] {
    with_passphrase(machine, [&](const Environment& environment) {
      // A volume with no passphrase needs its markers, and then loses the line.
      const auto hook = std::exchange(network.before_call, [&](const Request& request) {
        request.line.cut |= !request.name.starts_with(kMarkerFolder);
      });
      const std::shared_ptr<void> restore(nullptr, [&](void*) { network.before_call = hook; });
      machine.daemon = std::make_unique<Daemon>(
          config_of(machine), OpenOptions{.access = Access::kWriteIfPossible, .allow_weaker = true},
          environment);
    });
  });
  return failure ? failure : take_up(machine);
}

Failure World::take_up(Machine& machine) {
  if (machine.disk->condition == SimulatedDisk::Condition::kDead) {
    crash(machine);
    return Error(Fault::kFailed, "it crashed while it mounted");
  }
  if (machine.daemon->is_offline()) return take_up_offline(machine);
  if (!machine.daemon->read_only()) return take_up_writing(machine);
  journal.note("mount awaits a quorum");
  machine.snapshot.clear();
  return std::nullopt;
}

Failure World::take_up_writing(Machine& machine) {
  const Epoch epoch = head_of(*machine.daemon).id.epoch;
  if (epoch < std::exchange(last_epoch_, std::max(epoch, last_epoch_))) {
    crash(machine);
    return Error(Fault::kFailed, "it was overtaken in the last moments of mounting");
  }
  calmly(machine, [&] {
    Vfs& vfs = machine.daemon->vfs();
    if (machine.disk->has_refused && has_set_one_aside(machine))
      oracle->doubt_journal(machine.number);
    if (!joins_.contains(head_of(*machine.daemon).last_join)) look_at_head();
    machine.state = oracle->recover(machine.number, image_of(vfs));
    if (!machine.state) return;
    journal.note("recovery verified");
    if (std::exchange(has_writer_crashed_, false)) note_what_survived(journal, vfs);
    notice_snapshots(*machine.daemon);
    snapshots.check_list(all_snapshots(*vfs.catalog().view()));
    adopt_state(machine);
  });
  return std::nullopt;
}

void World::adopt_state(Machine& machine) {
  Vfs& vfs = machine.daemon->vfs();
  if (vfs.catalog().branch_state().has_batches) journal.note("batches recovered");
  take_model_from_state(machine, vfs);
}

void World::take_model_from_state(Machine& machine, Vfs& vfs) {
  machine.model = machine.state->model;
  machine.model->remount();
  look_up_all(vfs, *machine.model, machine.state->image);
  machine.conflict_copies.clear();
  for (const auto& [path, file] : machine.state->image) {
    if (S_ISREG(file.mode) && path.find(" (conflict ", path.rfind('/')) != std::string::npos) {
      machine.conflict_copies.insert(file.id);
    }
  }
}

// Another writer may have collected what an old base rests on.
Failure World::take_up_offline(Machine& machine) {
  calmly(machine, [&] {
    Image found;
    try {
      found = image_of(machine.daemon->vfs());
    } catch (const Error&) {
      if (!oracle->is_overtaken(machine.number)) throw;
      return;
    }
    machine.state = oracle->recover_offline(machine.number, found);
    if (machine.state) adopt_state(machine);
  });
  machine.is_offline = machine.writes();
  if (machine.is_offline) {
    journal.note("mounted offline");
    return std::nullopt;
  }
  crash(machine);
  return Error(Fault::kFailed, "its base cannot be read");
}

void World::come_online(Machine& machine) {
  if (machine.daemon->is_offline() || machine.doomed) return;
  machine.is_offline = false;
  const Epoch epoch = head_of(*machine.daemon).id.epoch;
  if (epoch < std::exchange(last_epoch_, std::max(epoch, last_epoch_))) return crash(machine);
  journal.note(oracle->is_overtaken(machine.number) ? "offline mount caught up"
                                                    : "offline mount went on");
  oracle->go_online(machine.number, offer(machine));
  check_writer(machine);
  // It may have taken the lease long ago, so another machine's claim may be newer than its own.
  oracle->contest(machine.number);
}

Failure World::mount_reader(Machine& machine, const std::string& snapshot) {
  Failure failure =
      open(machine, "read-only mount", {.access = Access::kRead, .snapshot = snapshot});
  machine.snapshot = snapshot;
  if (!failure) check_reader(machine);
  return failure;
}

Failure World::close(Machine& machine, bool leaves_unsent) {
  const SharedState state = offer(machine);
  Failure failure =
      attempt(machine, Doing::kOpeningOrClosing, "close", [&] { machine.daemon->close(); });
  const bool is_alive = machine.disk->condition != SimulatedDisk::Condition::kDead;
  if (state && is_alive && (!failure || failure->fault() == Fault::kUnavailable)) {
    oracle->keep(machine.number, state);
    oracle->sync(machine.number);
  }
  const bool may_have_sent_all = !leaves_unsent && !machine.is_offline;
  if (state && !failure && may_have_sent_all) oracle->acknowledge(machine.number, state);
  machine.daemon.reset();
  end_process(machine, /*is_crash=*/false);
  return failure;
}

void World::crash(Machine& machine) {
  end_process(machine, /*is_crash=*/true);
}

void World::end_process(Machine& machine, bool is_crash) {
  has_writer_crashed_ |= is_crash && machine.writes();
  if (machine.line) machine.line->cut = true;
  machine.daemon.reset();
  if (machine.writes()) oracle->end_process(machine.number, has_journal(machine));
  if (oracle) settle_disk(machine);
  machine.model.reset();
  machine.conflict_copies.clear();
  machine.has_caught_up = false;
  machine.state.reset();
  machine.doomed = machine.is_adrift = machine.has_failed_fsync = machine.is_offline = false;
}

void World::stop(Machine& machine, const std::function<void()>& follow) {
  change_files(machine, [&] {
    machine.daemon->prepare_to_stop();
    follow();
    return std::string("signal");
  });
  const SharedState state = offer(machine);
  if (!machine.doomed && machine.disk->condition == SimulatedDisk::Condition::kFine &&
      !machine.disk->has_refused) {
    oracle->keep(machine.number, state);
    oracle->sync(machine.number);
  }
  journal.note(has_journal(machine) ? "killed after a signal, with a journal"
                                    : "killed after a signal");
  crash(machine);
}

}  // namespace strewfs::simulation
