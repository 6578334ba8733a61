#include "tests/simulation/many/fleet.h"

#include <filesystem>

#include "jobs/gc/gc.h"

namespace strewfs::simulation::many {
namespace {

using Condition = SimulatedDisk::Condition;

constexpr std::array kPeerNames = {"laptop", "desktop", "server", "tablet"};
// While one machine sleeps, the timers of another run no more often than this.
constexpr Duration kTickInSleep = std::chrono::milliseconds(900);
// Outside a race machines oversleep, which spares the seeds most of their vain tries.
constexpr Duration kLeastSleep = std::chrono::milliseconds(2600);
constexpr Duration kLeastSleepWithoutLine = std::chrono::seconds(15);
// Shorter sleeps only let other threads have a lock.
constexpr Duration kLeastWait = std::chrono::milliseconds(20);
constexpr std::uint64_t kLongestCallMilliseconds = 80;

void copy_directory(const std::string& from, const std::string& to) {
  remove_tree(to);
  std::filesystem::copy(from, to, std::filesystem::copy_options::recursive);
}

}  // namespace

Fleet::Fleet(const Options& options)
    : journal(options.verbose),
      chance(options.seed),
      network(chance, clock, journal, options.plant),
      setting(options.setting ? *options.setting : draw_setting(chance)),
      random_(make_stream_random(Key(sha256(as_bytes(to_wire(chance.draw())))))) {
  journal.note(fmt::format("volume with {} machines", setting.is_local.size()), setting.describe());
  apply_setting();
  network.are_shares_signed = setting.is_signed;
  for (const bool is_local : setting.is_local) add_peer(kPeerNames.at(peers.size()), is_local);
  network.before_call = [this](const Request& request) {
    for (Peer& peer : peers) {
      if (peer.line.get() == &request.line) return before_call(peer, &request);
    }
  };

  initialise_volume(config_of(peers[0]), environment_of(peers[0]));
  for (Peer& peer : peers) {
    exchange_all();
    const Failure failure = mount(peer);
    if (failure) journal.violate("{} cannot mount: {}", peer.name, failure->what());
    if (failure) return;
    setting.has_many_writers ? static_cast<void>(peer.daemon->end_turn())
                             : static_cast<void>(unmount(peer));
  }
  exchange_all();
}

Fleet::~Fleet() {
  for (Peer& peer : peers) end_process(peer);
}

Peer& Fleet::add_peer(const std::string& name, bool is_local) {
  Peer& peer = peers.emplace_back(clock, chance);
  peer.name = name;
  peer.state_dir = directory.path() + "/" + name;
  peer.is_local = is_local;
  peer.clock.sleep = [this, &peer](Duration duration) { sleep(peer, duration); };
  peer.disk.ignores_syncs = network.plant() == Plant::kDiskSyncsIgnored;
  peer.disk.before_change = [this, &peer](const std::string&) { before_call(peer, nullptr); };
  if (!setting.has_sync_folders) return peer;
  for (const Layout::Backend& backend : setting.layout.backends) {
    peer.sync_clients.emplace_back(provider(peer, backend.name),
                                   network.provider(backend.provider));
  }
  return peer;
}

void Fleet::apply_setting() {
  config = setting.make_config(directory.path());
}

Config Fleet::config_of(const Peer& peer) const {
  Config own = config;
  own.state_dir = peer.state_dir;
  own.machine = peer.name;
  own.is_local = peer.is_local;
  return own;
}

Provider& Fleet::provider(const Peer& peer, const std::string& backend) {
  const std::string& name = provider_of(setting.layout, backend);
  return network.provider(setting.has_sync_folders ? peer.name + "/" + name : name);
}

Environment Fleet::environment_of(Peer& peer) {
  return {.runtime = {peer.clock, *random_, /*threaded=*/false},
          .open_backend =
              [this, &peer, line = peer.line](const BackendConfig& backend) {
                return network.connect(provider(peer, backend.name).name, line);
              },
          .passphrase_cost = kCheapCost,
          .passphrase = Secret(std::string(setting.layout.passphrase)),
          .disk = peer.disk,
          .on_caught_up =
              [this](Volume&, Vfs& vfs) {
                for (const auto& [path, file] : walk_tree(vfs)) {
                  if (is_conflict_copy(path)) versions.note_copy(file.serial);
                }
              }};
}

void Fleet::before_call(Peer& peer, const Request* request) {
  std::optional<Mishap>& mishap = peer.mishap;
  if (mishap && peer.is_busy && !peer.doomed && mishap->counts(request) &&
      mishap->calls_left-- == 0) {
    std::exchange(mishap, std::nullopt)->strike();
    // A process that dies at its disk has no call to a backend under way, and begins none.
    if (request == nullptr && peer.doomed) peer.line->was_idle_when_cut = true;
  }
  if (request != nullptr && peer.is_racing && chance.one_in(4)) {
    strands.sleep_for(std::chrono::milliseconds(chance.below(kLongestCallMilliseconds)));
  }
  if (request != nullptr && peer.out_of_reach.contains(&request->provider)) {
    fail(Fault::kUnavailable, "there is no route to it");
  }
}

void Fleet::sleep(Peer& peer, Duration duration) {
  if (duration < kLeastWait) return clock.sleep_for(duration);
  if (!peer.is_racing) duration = std::max(duration, kLeastSleep);
  if (peer.line->cut) duration = std::max(duration, kLeastSleepWithoutLine);
  strands.sleep_for(duration);
  for (Peer& other : peers) {
    if (!other.is_racing && clock.now() - other.last_tick >= kTickInSleep) tick(other);
  }
}

Failure Fleet::attempt(Peer& peer, std::string_view name, const std::function<void()>& job) {
  journal.note(name, "on " + peer.name);
  const bool was_busy = std::exchange(peer.is_busy, true);
  Failure failure;
  try {
    job();
  } catch (const Error& error) {
    failure = error;
    journal.note(fmt::format("{} failed", name), fmt::format("on {}: {}", peer.name, error.what()));
  } catch (const std::exception& error) {
    failure.emplace(Fault::kFailed, error.what());
    journal.violate("{} on {}: {}", name, peer.name, error.what());
  }
  peer.is_busy = was_busy;
  if (!peer.doomed) return failure;
  journal.note(fmt::format("{} crashed", name), "on " + peer.name);
  if (!was_busy) end_process(peer);
  return Error(Fault::kFailed, "its machine has died");
}

Failure Fleet::work(Peer& peer, std::string_view name, const std::function<void(Daemon&)>& job,
                    bool takes_edits) {
  if (!peer.daemon) return Error(Fault::kFailed, "it is not mounted");
  const bool took_edits = std::exchange(peer.takes_edits, takes_edits);
  Failure failure = attempt(peer, name, [&] { job(*peer.daemon); });
  peer.takes_edits = took_edits;
  return failure;
}

Failure Fleet::mount(Peer& peer, bool break_lease) {
  peer.has_unsent = true;
  // The other machines learn of its base only once its first commit has been carried to them.
  peer.is_uncovered |= setting.has_sync_folders && !peer.is_local && peer.last_tick != Instant();
  peer.last_tick = clock.now();
  Failure failure = attempt(peer, "mount", [&] {
    const OpenOptions options{.access = OpenOptions::Access::kWriteIfPossible,
                              .allow_weaker = true,
                              .break_lease = break_lease};
    peer.daemon = std::make_unique<Daemon>(config_of(peer), options, environment_of(peer));
  });
  if (failure) return failure;
  if (peer.daemon->is_offline()) journal.note("mounted offline");
  show(peer);
  return std::nullopt;
}

Failure Fleet::unmount(Peer& peer, bool leaves_unsent) {
  close_files(peer);
  bool is_publishing = false;
  const Failure failure = work(peer, "unmount", [&](Daemon& daemon) {
    is_publishing = !daemon.is_offline() && !daemon.read_only();
    daemon.leave_unsent(leaves_unsent);
    daemon.close();
  });
  if (peer.daemon && (!failure || failure->fault() == Fault::kUnavailable)) {
    promise_acts(peer, peer.acts.size());
  }
  peer.has_unsent = failure || leaves_unsent || !is_publishing;
  end_process(peer);
  return failure;
}

void Fleet::kill(Peer& peer, bool loses_power) {
  journal.note(loses_power ? "power cut" : "kill", "of " + peer.name);
  peer.doomed = true;
  peer.loses_power = loses_power;
  peer.disk.condition = Condition::kDead;
  peer.line->cut = true;
  if (!peer.is_busy) end_process(peer);
}

void Fleet::end_process(Peer& peer) {
  const bool was_cut = !peer.doomed && peer.line->cut;
  peer.mishap.reset();
  if (peer.has_unsent) peer.line->was_idle_when_cut = peer.line->cut = true;
  const bool was_busy = std::exchange(peer.is_busy, true);
  peer.daemon.reset();
  peer.is_busy = was_busy;
  peer.line = std::make_shared<Line>(Line{.cut = was_cut, .was_idle_when_cut = true});
  peer.disk.condition = Condition::kFine;
  if (std::exchange(peer.loses_power, false)) {
    peer.disk.cut_power();
    peer.kept.clear();
  }
  peer.doomed = false;
  peer.open_files.clear();
  peer.acts.clear();
  peer.acts_kept = 0;
}

Failure Fleet::maintain(Peer& peer, std::string_view name, const Daemon::Maintenance& job,
                        Pace pace) {
  const Failure failure =
      work(peer, name, [&](Daemon& daemon) { daemon.maintain(nullptr, job, pace); }, true);
  if (!failure) journal.note(fmt::format("{} completed", name));
  return failure;
}

Failure Fleet::collect(Peer& peer) {
  has_cut_grace_short = true;
  const auto job = [&](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
    const GcReport report = collect_garbage(metadata, stripes, progress, {});
    if (report.compacted_stripes > 0) journal.note("gc compacted");
    if (report.orphans > 0) journal.note("gc found orphans");
    if (report.removed_objects > 0) journal.note("gc removed shares");
    for (const std::string& note : report.notes) journal.note("gc left something", note);
  };
  return maintain(peer, "gc", job, Pace::kInSteps);
}

Failure Fleet::forget(Peer& peer, Peer& forgotten) {
  forgotten.is_uncovered = true;
  return maintain(peer, "machine forget",
                  [&](MetadataWriter& metadata, StripeStore&, const Progress&) {
                    metadata.forget_machine(forgotten.name);
                  });
}

Failure Fleet::commit(Peer& peer) {
  const std::size_t count = peer.acts.size();
  const bool writes = peer.writes();
  const Failure failure = work(peer, "commit", [](Daemon& daemon) { daemon.commit(); }, true);
  if (!failure && writes) promise_acts(peer, count);
  return failure;
}

void Fleet::tick(Peer& peer) {
  if (!peer.daemon || peer.is_busy) return;
  peer.last_tick = clock.now();
  work(peer, "timers", [](Daemon& daemon) { daemon.run_periodic_tasks(); }, true);
}

void Fleet::pass(Duration time) {
  clock.sleep_for(time);
  for (Peer& peer : peers) {
    if (!peer.is_racing) tick(peer);
  }
}

void Fleet::race(const std::vector<Peer*>& racers, const std::function<void(Peer&)>& job) {
  journal.note("race");
  std::vector<std::function<void()>> jobs;
  for (Peer* peer : racers) {
    peer->is_racing = true;
    jobs.emplace_back([peer, &job] {
      job(*peer);
      peer->is_racing = false;
    });
  }
  strands.run(jobs);
  journal.note("race ended");
}

void Fleet::cut_line(Peer& peer) {
  journal.note(peer.is_busy ? "line cut in a call" : "line cut", "of " + peer.name);
  peer.line->cut = true;
  peer.line->was_idle_when_cut = !peer.is_busy;
}

void Fleet::mend_line(Peer& peer) {
  if (!peer.line->cut && peer.out_of_reach.empty()) return;
  journal.note("line mended", "of " + peer.name);
  peer.line->cut = false;
  peer.out_of_reach.clear();
  work(peer, "status", [](Daemon& daemon) { daemon.status(); });
}

void Fleet::exchange(Peer& peer, int odds) {
  if (peer.sync_clients.empty()) return;
  journal.note(odds > 1 ? "folders synced in part" : "folders synced", "on " + peer.name);
  for (SyncClient& client : peer.sync_clients) client.exchange(chance, odds);
}

void Fleet::exchange_all() {
  for (int round = 0; round < 2; ++round) {
    for (Peer& peer : peers) exchange(peer);
  }
}

void Fleet::back_up_state(Peer& peer) {
  journal.note("state directory copied", "on " + peer.name);
  copy_directory(peer.state_dir, directory.path() + "/backup");
  versions.note_revival_of_all();
  has_backup = true;
}

// Nothing was held for the copy while it lay aside. The lock's inode is part of the directory's
// identity, so on the machine that it came from nothing tells it from the original.
void Fleet::restore_state(Peer& peer) {
  journal.note("state directory replaced by a copy", "on " + peer.name);
  peer.disk.forget();
  const std::string lock = directory.path() + "/lock";
  std::filesystem::rename(peer.state_dir + "/lock", lock);
  copy_directory(directory.path() + "/backup", peer.state_dir);
  std::filesystem::rename(lock, peer.state_dir + "/lock");
  peer.is_uncovered = peer.has_unsent = true;
}

void Fleet::visit(const std::function<void(Peer&)>& job) {
  Peer& visitor = add_peer(fmt::format("visitor{}", chance.draw()), false);
  exchange(visitor);
  const Failure failure = attempt(visitor, "visit", [&] {
    visitor.daemon =
        std::make_unique<Daemon>(config_of(visitor), OpenOptions(), environment_of(visitor));
    job(visitor);
  });
  if (failure) journal.violate("a new machine cannot use the volume: {}", failure->what());
  end_process(visitor);
  peers.pop_back();
}

}  // namespace strewfs::simulation::many
