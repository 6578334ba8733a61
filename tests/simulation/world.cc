#include "tests/simulation/world.h"

#include <utility>

#include "base/wire.h"
#include "crypto/hash.h"
#include "daemon/recovery.h"
#include "jobs/history/retention.h"
#include "tests/simulation/coverage.h"

namespace strewfs::simulation {
namespace {

using Access = OpenOptions::Access;
using Doing = Machine::Doing;

constexpr Duration kLongHistory = std::chrono::days(30);
// The clock starts at one hour, and until this no point is old enough to be thinned.
constexpr Instant kEndOfFirstDay{std::chrono::hours(24)};

std::unique_ptr<Random> random_from(std::uint64_t seed) {
  return make_stream_random(Key(sha256(as_bytes(to_wire(seed)))));
}

SlotChange::Addition cheap_slot(Metadata& metadata, const std::string& name,
                                const std::string& passphrase) {
  return {name, stretch_new_passphrase(Secret(std::string(passphrase)), kCheapCost,
                                       metadata.runtime().random)};
}

}  // namespace

std::vector<InodeId> regular_files(const Model& model) {
  std::vector<InodeId> files = model.held();
  std::erase_if(files, [&](InodeId id) { return !S_ISREG(model.mode(id)); });
  return files;
}

Commit head_of(Daemon& daemon) {
  return daemon.metadata().head();
}

Reshare plan_new_slot(Metadata& metadata, const std::string& name, const std::string& passphrase) {
  return plan_slots(metadata, {.addition = cheap_slot(metadata, name, passphrase)});
}

Reshare plan_rotation(Metadata& metadata, const std::string& leaving,
                      const std::string& passphrase) {
  Volume& volume = metadata.volume();
  confirm_key(volume);
  SlotChange::Rotation rotation;
  for (const SlotLabel& slot : list_slots(volume.wrapped_key(), volume.keys())) {
    (leaving == slot.name || leaving == "*" ? rotation.dropped : rotation.kept).push_back(slot);
  }
  SlotChange change{.rotation = rotation};
  if (!passphrase.empty()) change.addition = cheap_slot(metadata, leaving, passphrase);
  return plan_slots(metadata, change);
}

bool Machine::is_shut_out() const {
  if (!daemon) return false;
  const Replicas& replicas = daemon->metadata().replicas();
  const auto shows_newer_key = [](const auto& member) {
    return member->report().problem.find("newer key") != std::string::npos;
  };
  return replicas.keys().ring->writing_ban() ||
         (!replicas.is_quorum(replicas.online()) &&
          std::ranges::any_of(daemon->members().list(), shows_newer_key));
}

InodeId make_file(Machine& machine, Place place, std::uint32_t mode) {
  const InodeId id{machine.daemon->vfs().names().make(place, {.mode = mode}).st_ino};
  machine.model->make(place, {.mode = mode}, id);
  return id;
}

World::World(const Options& options)
    : journal(options.verbose),
      chance(options.seed),
      network(chance, clock, journal, options.plant),
      layout(options.layout ? *options.layout : draw_layout(chance)),
      passphrases{layout.passphrase},
      random_(random_from(chance.draw())),
      operations_(chance.draw()) {
  journal.note(fmt::format("volume with s={} r={}", layout.size(), layout.parity),
               layout.describe());
  if (!options.layout && chance.one_in(2)) {
    history = {.keep = chance.one_in(3) ? std::chrono::minutes(2) : kLongHistory,
               .every = std::chrono::milliseconds(chance.one_in(2) ? 100 : 20'000)};
    journal.note("volume with history");
  }
  apply_layout();
  for (Provider* provider : providers()) provider->tells_space = chance.one_in(2);
  for (int number = 0; Machine& machine : machines) {
    machine.state_dir = fmt::format("{}/state{}", directory.path(), number);
    machine.number = number++;
    give_disk(machine);
  }
  Environment environment = environment_of(machines[0]);
  environment.passphrase = Secret(std::string(layout.passphrase));
  volume_ = initialise_volume(config_of(machines[0]), environment);
  make_first_files();
  for (Provider* provider : providers()) provider->past = provider->objects;
}

World::~World() {
  for (Machine& machine : machines) crash(machine);
}

void World::make_first_files() {
  Machine& machine = machines[0];
  if (const Failure failure = open(machine, "first mount", {.access = Access::kWrite})) {
    throw Error(*failure);
  }
  machine.model.emplace(image_of(machine.daemon->vfs(), InodeId::kRoot), config.policies, clock);
  make_file(machine, {InodeId::kRoot, "one"}, S_IFREG | 0644);
  make_file(machine, {InodeId::kRoot, "two"}, S_IFREG | 0644);
  make_file(machine, {make_file(machine, {InodeId::kRoot, "b"}, S_IFDIR | 0755), "three"},
            S_IFREG | 0644);
  machine.state = std::make_shared<State>(State{*machine.model});
  oracle.emplace(journal, machine.state);
  close(machine);
}

void World::apply_layout() {
  const PolicySet before = std::exchange(config, make_config(layout, directory.path())).policies;
  if (oracle && before != config.policies) operations_.allow_refusals_to_share();
}

void World::redraw_policies() {
  for (std::string& policy : layout.policies) policy = draw_policy(chance, layout);
  journal.note("policies edited", layout.describe());
  apply_layout();
}

Config World::config_of(const Machine& machine) const {
  Config own = config;
  own.state_dir = machine.state_dir;
  own.machine = fmt::format("machine{}", machine.number);
  own.history = history;
  if (is_pinned) own.volume = volume_;
  return own;
}

Environment World::environment_of(Machine& machine) {
  machine.line = std::make_shared<Line>();
  machine.line->on_call = std::bind_front(&World::notice_call, this, std::ref(machine));
  if (!machine.clock) machine.clock.emplace(clock);
  return {.runtime = {*machine.clock, *random_, /*threaded=*/false},
          .open_backend =
              [this, line = machine.line](const BackendConfig& backend) {
                return network.connect(provider_of(layout, backend.name), line);
              },
          .passphrase_cost = kCheapCost,
          .disk = *machine.disk,
          .on_caught_up = std::bind_front(&World::check_merge, this, std::ref(machine))};
}

std::vector<Provider*> World::providers() {
  std::vector<Provider*> found;
  for (const auto& backend : layout.backends) found.push_back(&network.provider(backend.provider));
  return found;
}

Failure World::attempt(Machine& machine, Doing doing, std::string_view name,
                       const std::function<void()>& job) {
  const std::string where = fmt::format("on machine {}", machine.number);
  journal.note(name, where);
  const Doing before = std::exchange(machine.doing, doing);
  Failure failure;
  try {
    job();
  } catch (const Error& error) {
    failure = error;
    journal.note(fmt::format("{} failed", name), fmt::format("{}: {}", where, error.what()));
  } catch (const std::exception& error) {
    failure.emplace(Fault::kFailed, error.what());
    if (!machine.is_adrift) journal.violate("{} {}: {}", name, where, error.what());
  }
  machine.doing = before;
  return failure;
}

void World::calmly(Machine& machine, const std::function<void()>& job) {
  const bool before = std::exchange(network.calm, true);
  try {
    machine.daemon->status();
    job();
  } catch (const std::exception& error) {
    journal.violate("with no backend away, on machine {}: {}", machine.number, error.what());
  }
  network.calm = before;
}

bool World::is_served(const Machine& machine) const {
  const auto has_it = [&](const auto& guest) { return guest.second == machine.passphrase; };
  return passphrases == std::vector{machine.passphrase} || std::ranges::any_of(guests, has_it);
}

void World::check_reader(Machine& machine) {
  calmly(machine, [&] {
    machine.awaits_quorum() ? run_periodic_tasks(machine) : machine.daemon->run_periodic_tasks();
    if (machine.writes() || machine.is_shut_out()) return;
    // It takes a quorum to tell a machine that it is shut out.
    const Replicas& replicas = machine.daemon->metadata().replicas();
    if (!is_served(machine) && !replicas.is_quorum(replicas.online())) return;
    if (machine.snapshot.empty()) {
      check_shown(*machine.daemon);
      journal.note("reader verified");
    } else if (snapshots.is_promised(machine.snapshot)) {
      snapshots.check_files(machine.snapshot, machine.daemon->vfs(), oracle->history());
    }
  });
}

void World::check_snapshots() {
  try {
    std::vector<Snapshot> listed;
    visit("", [&](Daemon& daemon) {
      notice_snapshots(daemon);
      listed = all_snapshots(*daemon.vfs().catalog().view());
    });
    snapshots.check_list(listed);
    if (clock.now() < kEndOfFirstDay) points.check_list(listed);
    for (const Snapshot& snapshot : listed) {
      visit(snapshot.name, [&](Daemon& daemon) {
        if (snapshot.is_point()) return points.check_files(snapshot, daemon.vfs(), *oracle);
        snapshots.check_files(snapshot.name, daemon.vfs(), oracle->history());
      });
    }
  } catch (const Error& error) {
    journal.violate("a snapshot cannot be mounted: {}", error.what());
  }
}

// All that the writer has is committed.
void World::notice_commit(Machine& machine) {
  if (!history || oracle->is_contested(machine.number)) return;
  points.note_commit(head_of(*machine.daemon).last_file_change, machine.state);
  if (history->keep == kLongHistory) points.promise(points_of(*machine.daemon->metadata().view()));
}

void World::notice_snapshots(Daemon& daemon) {
  snapshots.notice(*daemon.metadata().view(),
                   [&](const StripeRecord& record) { return is_stored_whole(record); });
}

bool World::is_stored_whole(const StripeRecord& record) {
  for (int share = 0; share < std::ssize(record.stripe.shares); ++share) {
    const auto keeps_it = [&](const Provider* provider) {
      return network.keeps_share(*provider, share_name(record.stripe, share));
    };
    if (std::ranges::none_of(providers(), keeps_it)) return false;
  }
  return record.stripe.coding == record.wanted;
}

void World::check_writer(Machine& machine) {
  calmly(machine, [&] {
    Vfs& vfs = machine.daemon->vfs();
    if (!machine.is_overwriting) return compare(vfs, *machine.model);
    // The totals may include the old contents, which the model does not hold.
    Model model = *machine.model;
    ++model.held_elsewhere.inodes;
    model.held_elsewhere.live_bytes += machine.overwritten_bytes;
    compare(vfs, model);
  });
}

SharedState World::offer(Machine& machine) {
  if (!machine.writes()) return nullptr;
  if (!machine.state) machine.state = std::make_shared<State>(State{*machine.model});
  oracle->offer(machine.number, machine.state);
  return machine.state;
}

// It must see all sound providers return at once: a stripe that is written while one seems away
// may not survive damage to the frail as well.
void World::mend_line(Machine& machine) {
  if (!machine.daemon || !std::exchange(machine.line->cut, false)) return;
  journal.note("line mended");
  calmly(machine, [] {});
}

void World::pause(Machine& machine, const std::function<void()>& meanwhile) {
  const Instant start = clock.now();
  meanwhile();
  if (network.plant() != Plant::kPausesCounted) machine.clock->leave_out(clock.now() - start);
}

Failure World::change_files(Machine& machine, const std::function<std::string()>& operation) {
  if (machine.is_adrift) return Error(Fault::kFailed, "it has crashed");
  const bool is_amid_work = machine.doing == Doing::kWork;
  clock.sleep_for(std::chrono::milliseconds(1));
  const auto before = std::exchange(clock.held, clock.calendar());
  machine.has_used_disk = false;
  Failure failure = attempt(machine, Doing::kEditing, "file operation",
                            [&] { journal.trace("", "", operation()); });
  clock.held = before;
  if (machine.is_adrift) return Error(Fault::kFailed, "it has crashed");
  machine.state.reset();
  if (is_amid_work || machine.has_used_disk) offer(machine);
  return failure;
}

Failure World::edit(Machine& machine) {
  return change_files(machine,
                      [&] { return operations_.step(machine.daemon->vfs(), *machine.model); });
}

Failure World::write(Machine& machine) {
  return change_files(machine, [&] {
    Model& model = *machine.model;
    const std::vector<InodeId> files = regular_files(model);
    if (files.empty()) return operations_.step(machine.daemon->vfs(), model);
    const InodeId file = chance.pick(files);
    const std::uint64_t offset = chance.one_in(3) ? 0 : chance.below(8 * kKiB);
    // Few different contents, so that some repeat; half of them can be compressed.
    Bytes bytes(1 + chance.below(chance.one_in(6) ? 40 * kKiB : 2 * kKiB));
    random_from(chance.below(4))->fill(bytes);
    const std::uint8_t mask = chance.one_in(2) ? 0xff : 0x03;
    for (std::uint8_t& byte : bytes) byte &= mask;
    machine.daemon->vfs().contents().write(file, offset, bytes);
    model.write(file, offset, std::string(as_text(bytes)));
    return fmt::format("write {} at {}+{}", static_cast<std::uint64_t>(file), offset, bytes.size());
  });
}

Failure World::scatter(Machine& machine) {
  return change_files(machine, [&] {
    const std::vector<InodeId> files = regular_files(*machine.model);
    if (files.empty()) return std::string("no file to scatter");
    const InodeId file = chance.pick(files);
    for (std::uint64_t piece = 140; piece-- > 0;) {
      const std::string bytes = to_wire(chance.draw());
      machine.daemon->vfs().contents().write(file, piece * bytes.size(), as_bytes(bytes));
      machine.model->write(file, piece * bytes.size(), bytes);
      machine.state.reset();
    }
    return fmt::format("scatter {}", static_cast<std::uint64_t>(file));
  });
}

Failure World::work(Machine& machine, std::string_view name,
                    const std::function<void(Daemon&)>& job) {
  offer(machine);
  machine.has_failed_fsync = false;
  Failure failure = attempt(machine, Doing::kWork, name, [&] { job(*machine.daemon); });
  if (!failure) machine.has_failed_fsync = false;  // one may have failed amid the job
  if (!machine.writes()) return failure;
  notice_removed_copies(machine);
  notice_turn(machine);
  notice_snapshots(*machine.daemon);
  return failure;
}

Failure World::work_and_commit(Machine& machine, std::string_view name,
                               const std::function<void(Daemon&)>& job) {
  const SharedState state = offer(machine);
  Failure failure = work(machine, name, job);
  // A job succeeds without the user's changes if those lack space.
  const CatalogStore::BranchState branch = machine.daemon->vfs().catalog().branch_state();
  if (!failure && !branch.has_waiting && !branch.has_batches && !machine.is_offline) {
    oracle->acknowledge(machine.number, state);
    if (branch.is_empty && machine.state == state) notice_commit(machine);
  }
  return failure;
}

Failure World::fsync(Machine& machine) {
  Failure failure = work_and_commit(machine, "fsync", [](Daemon& daemon) { daemon.commit(); });
  machine.has_failed_fsync = failure.has_value();
  return failure;
}

void World::run_periodic_tasks(Machine& machine) {
  const bool may_take_over = machine.awaits_quorum() || machine.is_offline;
  if (machine.awaits_quorum()) oracle->begin_mount(machine.number);
  if (machine.is_offline) oracle->contest(machine.number);
  work(machine, "periodic tasks", [](Daemon& daemon) { daemon.run_periodic_tasks(); });
  if (!may_take_over) return;
  oracle->contest(machine.number);
  if (machine.is_offline) return come_online(machine);
  if (!machine.daemon->read_only() && !take_up(machine)) journal.note("mount became writable");
}

void World::rest(Machine& machine) {
  clock.sleep_for(std::chrono::minutes(16));
  run_periodic_tasks(machine);
}

}  // namespace strewfs::simulation
