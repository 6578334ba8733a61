#include "tests/simulation/world.h"

#include <utility>

#include "base/wire.h"
#include "crypto/hash.h"

namespace strewfs::simulation {
namespace {

using Access = OpenOptions::Access;
using Doing = Machine::Doing;

constexpr Argon2Cost kCheapCost{.memory_kib = 8, .passes = 1, .lanes = 1};

std::unique_ptr<Random> random_from(std::uint64_t seed) {
  return make_stream_random(Key(sha256(as_bytes(to_wire(seed)))));
}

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

InodeId make_file(Machine& machine, Place place, std::uint32_t mode) {
  const InodeId id{machine.daemon->vfs().names().make(place, {.mode = mode}).st_ino};
  machine.model->make(place, {.mode = mode}, id);
  return id;
}

}  // namespace

Commit head_of(Daemon& daemon) {
  Commit head;
  daemon.inspect(nullptr, [&](const Site& site) { head = site.head(); });
  return head;
}

World::World(const Options& options)
    : journal(options.verbose),
      chance(options.seed),
      network(chance, clock, journal, options.plant),
      layout(options.layout ? *options.layout : draw_layout(chance)),
      random_(random_from(chance.draw())),
      operations_(chance.draw()) {
  journal.note(fmt::format("volume with s={} r={}", layout.size(), layout.parity),
               layout.describe());
  apply_layout();
  for (Provider* provider : providers()) provider->tells_space = chance.one_in(2);
  for (int number = 0; Machine& machine : machines) {
    machine.state_dir = fmt::format("{}/state{}", directory.path(), number);
    machine.number = number++;
  }
  initialise_volume(config_of(machines[0]), environment_of(machines[0]));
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
  config = make_config(layout, directory.path());
}

Config World::config_of(const Machine& machine) const {
  Config own = config;
  own.state_dir = machine.state_dir;
  return own;
}

Environment World::environment_of(Machine& machine) {
  machine.line = std::make_shared<Line>();
  return {.runtime = {clock, *random_, /*threaded=*/false},
          .open_backend =
              [this, line = machine.line](const BackendConfig& backend) {
                return network.connect(provider_of(layout, backend.name), line);
              },
          .passphrase_cost = kCheapCost};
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
    journal.violate("{} {}: {}", name, where, error.what());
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

Failure World::open(Machine& machine, std::string_view name, const OpenOptions& options) {
  return attempt(machine, Doing::kOpeningOrClosing, name, [&] {
    machine.daemon = std::make_unique<Daemon>(config_of(machine), options, environment_of(machine));
  });
}

Failure World::mount_writer(Machine& machine, bool break_lease) {
  oracle->begin_mount(machine.number);
  Failure failure =
      open(machine, break_lease ? "mount breaking the lease" : "mount",
           {.access = Access::kWrite, .allow_weaker = true, .break_lease = break_lease});
  oracle->contest(machine.number);
  if (failure) return failure;
  const Epoch epoch = head_of(*machine.daemon).id.epoch;
  if (epoch < std::exchange(last_epoch_, std::max(epoch, last_epoch_))) {
    crash(machine);
    return Error(Fault::kFailed, "it was overtaken in the last moments of mounting");
  }
  calmly(machine, [&] {
    Vfs& vfs = machine.daemon->vfs();
    machine.state = oracle->recover(machine.number, image_of(vfs));
    if (!machine.state) return;
    journal.note("recovery verified");
    machine.model = machine.state->model;
    machine.model->remount();
    look_up_all(vfs, *machine.model, machine.state->image);
  });
  return std::nullopt;
}

Failure World::mount_reader(Machine& machine) {
  Failure failure = open(machine, "read-only mount", {.access = Access::kRead});
  if (!failure) check_reader(machine);
  return failure;
}

void World::check_reader(Machine& machine) {
  calmly(machine, [&] {
    machine.daemon->run_chores();
    oracle->check_reader(image_of(machine.daemon->vfs()));
    journal.note("reader verified");
  });
}

void World::check_writer(Machine& machine) {
  calmly(machine, [&] { compare(machine.daemon->vfs(), *machine.model); });
}

SharedState World::offer(Machine& machine) {
  if (!machine.writes()) return nullptr;
  if (!machine.state) machine.state = std::make_shared<State>(State{*machine.model});
  oracle->offer(machine.number, machine.state);
  return machine.state;
}

Failure World::close(Machine& machine) {
  const SharedState state = offer(machine);
  Failure failure =
      attempt(machine, Doing::kOpeningOrClosing, "close", [&] { machine.daemon->close(); });
  if (state && failure) oracle->spool(machine.number);
  if (state && !failure) oracle->acknowledge(machine.number, state);
  machine.daemon.reset();
  crash(machine);
  return failure;
}

void World::crash(Machine& machine) {
  if (machine.line) machine.line->cut = true;
  machine.daemon.reset();
  machine.model.reset();
  machine.state.reset();
  machine.doomed = false;
}

void World::lose_state(Machine& machine) {
  journal.note("state directory lost", machine.state_dir);
  remove_tree(machine.state_dir);
  oracle->lose_spool(machine.number);
}

Failure World::change_files(Machine& machine, const std::function<std::string()>& operation) {
  const bool is_amid_work = machine.doing == Doing::kWork;
  clock.sleep_for(std::chrono::milliseconds(1));
  const auto before = std::exchange(clock.held, clock.calendar());
  Failure failure = attempt(machine, Doing::kEditing, "file operation",
                            [&] { journal.trace("", "", operation()); });
  clock.held = before;
  machine.state.reset();
  if (is_amid_work) offer(machine);
  return failure;
}

Failure World::edit(Machine& machine) {
  return change_files(machine,
                      [&] { return operations_.step(machine.daemon->vfs(), *machine.model); });
}

Failure World::write(Machine& machine) {
  return change_files(machine, [&] {
    Model& model = *machine.model;
    std::vector<InodeId> files = model.held();
    std::erase_if(files, [&](InodeId id) { return !S_ISREG(model.mode(id)); });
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

Failure World::work(Machine& machine, std::string_view name,
                    const std::function<void(Daemon&)>& job) {
  offer(machine);
  return attempt(machine, Doing::kWork, name, [&] { job(*machine.daemon); });
}

Failure World::fsync(Machine& machine) {
  const SharedState state = offer(machine);
  Failure failure = work(machine, "fsync", [](Daemon& daemon) { daemon.commit(); });
  if (!failure) oracle->acknowledge(machine.number, state);
  return failure;
}

void World::run_chores(Machine& machine) {
  work(machine, "chores", [](Daemon& daemon) { daemon.run_chores(); });
}

}  // namespace strewfs::simulation
