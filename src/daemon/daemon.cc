#include "daemon/daemon.h"

#include "base/log.h"
#include "daemon/recorded_policies.h"
#include "daemon/unsent.h"
#include "jobs/repair/repair.h"

namespace strewfs {
namespace {

constexpr Duration kWatchInterval = std::chrono::milliseconds(500);
constexpr Duration kFollowInterval = std::chrono::seconds(2);
constexpr Duration kGlance = std::chrono::milliseconds(200);
constexpr Duration kStatusTimeout = std::chrono::seconds(1);

}  // namespace

Daemon::Daemon(Config config, const OpenOptions& options, const Environment& environment)
    : environment_{environment.runtime, environment.open_backend},
      open_(std::move(config), environment, options),
      damage_(open_.state.damage_path(), open_.volume.keys().id, open_.runtime.clock),
      fetcher_(open_.store),
      replica_(open_, options, fetcher_, *this),
      jobs_(open_.runtime.clock) {
  fetcher_.on_damage(
      [this](const StripeId& stripe, int share) { damage_.note_read(stripe, share); });
  fetcher_.on_absence([this](const Stripe& stripe, int share) {
    const bool is_late = damage_.note_absent(stripe, share);
    if (is_late) damage_.note_read(stripe.id, share);
    return is_late;
  });
  if (!read_only()) forget_lost_chunks(vfs(), damage_, replica_.head().membership);
  open_.volume.watch(kGlance, true);  // learns their space
  add_timers();
  note_key(open_.config, open_.volume.generation());
}

Daemon::~Daemon() {
  jobs_.close();
}

void Daemon::add_timers() {
  const auto add = [&](std::string name, Duration interval, std::function<void()> work) {
    periodic_tasks_.push_back(
        std::make_unique<PeriodicTask>(std::move(name), interval, std::move(work)));
  };
  const auto add_for_publisher = [&](std::string name, Duration interval,
                                     std::function<void()> work) {
    if (!wants_to_write()) return;
    add(std::move(name), interval, [this, work = std::move(work)] {
      if (!read_only()) work();
    });
  };
  add_for_publisher("commit", Publisher::kCommitTick, [this] { publisher().commit_if_due(); });
  add_for_publisher("lease", std::chrono::seconds(1), [this] { publisher().keep_lease(); });
  add_for_publisher("log upkeep", Publisher::kCommitTick, [this] { publisher().keep_log(); });
  if (read_only()) add("following", kFollowInterval, [this] { refresh(); });
  add("watching", kWatchInterval, [this] { open_.volume.watch(kGlance, false); });
  if (read_only() && wants_to_write()) add("writing", kGlance, [this] { try_to_publish(); });
  add("checking", kWatchInterval, [this] {
    if (!loss_watch_.has_suspects(open_.runtime.clock)) return;
    jobs_.run_in_background([&](const Progress& progress) { check_suspects(progress); });
  });
  add_for_publisher("other states", kWatchInterval, [this] { keep_other_states(); });
  add_for_publisher("upkeep", kWatchInterval, [this] { look_after_data(); });
}

void Daemon::try_to_publish() {
  if (!replica_.may_start_publishing()) return;
  jobs_.run_in_background([&](const Progress&) {
    replica_.try_to_publish();
    if (!read_only()) forget_lost_chunks(vfs(), damage_, replica_.head().membership);
  });
}

void Daemon::commit() {
  if (!read_only()) publisher().commit();
}

void Daemon::start_timers() {
  for (const auto& task : periodic_tasks_) task->start();
}

void Daemon::run_periodic_tasks() {
  for (const auto& task : periodic_tasks_) task->run_once();
}

std::vector<std::string> Daemon::settle() {
  return read_only() ? std::vector<std::string>() : publisher().settle();
}

void Daemon::check_suspects(const Progress& progress) {
  loss_watch_.check_suspects(make_site(progress));
}

Status Daemon::status() {
  open_.volume.watch(kStatusTimeout, true);
  const Site site = make_site([](const std::string&) {});
  loss_watch_.look(site, kStatusTimeout);
  Status status = gather_status(open_, replica_, stats_.get(site), *damage_.checks());
  const Unsent unsent = find_unsent(site);
  status.pending_bytes += unsent.bytes;
  status.problems.insert(status.problems.begin(), unsent.problems.begin(), unsent.problems.end());
  if (!unsent.problems.empty()) status.health = std::max(status.health, Health::kDegraded);
  return status;
}

Site Daemon::make_site(const Progress& progress) {
  return {.config = config(),
          .volume = open_.volume,
          .store = open_.store,
          .vfs = vfs(),
          .damage = damage_,
          .policies = replica_.policies(),
          .head = [this] { return replica_.head(); },
          .refresh = [this] { return refresh(); },
          .first_open_epoch = read_only() ? Epoch{UINT64_MAX} : publisher().first_open_epoch(),
          .other_state_needs =
              [this](const ObjectName& share) {
                return !read_only() && publisher().other_state_needs(share);
              },
          .progress = progress};
}

void Daemon::inspect(const Progress& progress, const std::function<void(const Site&)>& job) {
  jobs_.run_command(progress, [&](const Progress& report) {
    const std::uint64_t known = damage_.version();
    job(make_site(report));
    // Before the owner hears of a loss, and copies the files back.
    if (!read_only() && damage_.version() != known) {
      forget_lost_chunks(vfs(), damage_, replica_.head().membership);
    }
    damage_.save();
  });
}

void Daemon::maintain(const Progress& progress, const std::function<void(const Worksite&)>& job) {
  if (read_only()) {
    fail(Fault::kFailed,
         "the volume is mounted read-only here; unmount it and name its config, or run this where "
         "it is mounted for writing");
  }
  inspect(progress, [&](const Site& site) {
    Worksite worksite = publisher().equip(site, fetcher_);
    try {  // until they are snapshots, they keep shares from being removed
      publisher().keep_other_states(worksite);
    } catch (const Error& error) {
      log::warning("another state of the volume has yet to become a snapshot: {}", error.what());
    }
    worksite.first_open_epoch = publisher().first_open_epoch();
    job(worksite);
    note_key(config(), open_.volume.generation());
    worksite.commit_what_fits();
  });
}

void Daemon::look_after_data() {
  if (!publisher().can_publish()) return;
  jobs_.run_in_background([&](const Progress& progress) {
    background_jobs_.run_due(publisher().equip(make_site(progress), fetcher_));
  });
}

Space Daemon::space() {
  return usable_space(members(), replica_.policies().policy_for("/").coding,
                      vfs().totals().live_bytes);
}

void Daemon::prepare_to_stop() {
  jobs_.close();
  if (read_only()) return;
  vfs().refuse_changes(Error(Fault::kPosix, "the volume is being unmounted", ENOTCONN));
  vfs().files().abandon_overwrites();
  publisher().keep_unsent();
}

void Daemon::close() {
  open_.state.announce_closing();
  jobs_.close();
  if (!read_only()) publisher().drain();  // while the timers still keep the lease
  periodic_tasks_.clear();
  damage_.save();
  replica_.close();
}

}  // namespace strewfs
