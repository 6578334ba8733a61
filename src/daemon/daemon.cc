#include "daemon/daemon.h"

#include "base/log.h"
#include "daemon/reader.h"
#include "daemon/writer.h"
#include "maintenance/repair.h"

namespace strewfs {
namespace {

constexpr Duration kWatchInterval = std::chrono::milliseconds(500);
constexpr Duration kGlance = std::chrono::milliseconds(200);
constexpr Duration kStatusPatience = std::chrono::seconds(1);

}  // namespace

Daemon::Daemon(Config config, const OpenOptions& options, const Environment& environment)
    : environment_{environment.runtime, environment.open_backend},
      open_(std::move(config), environment),
      damage_(open_.state.damage_path()),
      fetcher_(open_.store),
      jobs_(open_.runtime.clock) {
  fetcher_.on_damage(
      [this](const StripeId& stripe, int share) { damage_.note_read(stripe, share); });
  choose_role(options);
  if (!read_only()) forget_lost_chunks(vfs(), damage_, role_->head().roster);
  open_.volume.watch(kGlance, true);  // learns their space
  std::vector<Chore> chores = role_->chores();
  chores.push_back({"watching", kWatchInterval, [this] { open_.volume.watch(kGlance, false); }});
  if (!read_only())
    chores.push_back({"other states", kWatchInterval, [this] { keep_other_states(); }});
  if (!read_only()) chores.push_back({"upkeep", kWatchInterval, [this] { look_after_data(); }});
  for (Chore& chore : chores) {
    timers_.push_back(std::make_unique<Timer>(chore.name, chore.interval, std::move(chore.run)));
  }
}

Daemon::~Daemon() {
  jobs_.close();
}

// The head as it stands, which says who the members are.
Head Daemon::first_look() {
  Replicas& replicas = open_.volume.replicas();
  Head head = find_head(replicas, open_.remembered);
  open_.volume.set_roster(head.commit.roster);
  if (replicas.is_quorum(head.log.answered)) return head;
  // The slow were not waited for, but are needed after all.
  open_.volume.watch(patience_of(config()), true);
  head = find_head(replicas, open_.remembered);
  open_.volume.set_roster(head.commit.roster);
  return head;
}

void Daemon::choose_role(const OpenOptions& options) {
  using Access = OpenOptions::Access;
  if (options.access == Access::kWrite) require_private_key(config().signature);
  const bool may_write = !config().signature || config().signature->can_sign();
  if (options.access != Access::kRead && !may_write) {
    log::warning("mounting read-only: the config holds only the public key of `signature`");
  }
  const bool wants_to_write = options.access != Access::kRead && may_write;
  if (wants_to_write) open_.state.lock(options.control_address);
  Head head = first_look();
  VfsHost& host = *this;
  std::string reason;
  if (wants_to_write) {
    try {
      open_.require_known_volume();
      auto writer = std::make_unique<Writer>(open_, options, fetcher_, host);
      writer_ = writer.get();
      role_ = std::move(writer);
      return;
    } catch (const Error& error) {
      const bool cannot_store =
          error.fault() == Fault::kUnavailable || error.fault() == Fault::kFull;
      if (!cannot_store) throw;
      if (options.access == Access::kWrite) {
        Replicas& replicas = open_.volume.replicas();
        if (replicas.is_quorum(replicas.online())) throw;
        fail(error.fault(), "{}; run `strewfs recover` if those are gone for good", error.what());
      }
      reason = error.what();
      log::warning(
          "mounting read-only: {}; mount again once that is mended, or run `strewfs "
          "recover` if backends are gone for good",
          reason);
    }
    head = find_head(open_.volume.replicas(), open_.remembered);
  }
  role_ = std::make_unique<Reader>(open_, options, std::move(head), reason, fetcher_, host);
}

void Daemon::start_timers() {
  for (const auto& timer : timers_) timer->start();
}

void Daemon::run_chores() {
  for (const auto& timer : timers_) timer->run_once();
}

void Daemon::settle() {
  if (!read_only()) writer_->settle();
}

Status Daemon::status() {
  open_.volume.watch(kStatusPatience, true);
  return gather_status(open_, *role_, census_.get(make_site([](const std::string&) {})));
}

Site Daemon::make_site(const Progress& progress) {
  return {.config = config(),
          .volume = open_.volume,
          .store = open_.store,
          .vfs = vfs(),
          .damage = damage_,
          .policies = role_->policies(),
          .head = [this] { return role_->head(); },
          .refresh = [this] { return refresh(); },
          .first_open_epoch = read_only() ? Epoch{UINT64_MAX} : writer_->first_open_epoch(),
          .other_state_needs =
              [this](const ObjectName& share) {
                return !read_only() && writer_->other_state_needs(share);
              },
          .progress = progress};
}

void Daemon::inspect(const Progress& progress, const std::function<void(const Site&)>& job) {
  jobs_.run_command(progress, [&](const Progress& report) {
    const std::uint64_t known = damage_.version();
    job(make_site(report));
    // Before the owner hears of a loss, and copies the files back.
    if (!read_only() && damage_.version() != known) {
      forget_lost_chunks(vfs(), damage_, role_->head().roster);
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
    Worksite worksite = writer_->equip(site, fetcher_);
    try {  // until they are snapshots, they keep shares from being removed
      writer_->keep_other_states(worksite);
    } catch (const Error& error) {
      log::warning("another state of the volume has yet to become a snapshot: {}", error.what());
    }
    worksite.first_open_epoch = writer_->first_open_epoch();
    job(worksite);
    commit();
  });
}

void Daemon::look_after_data() {
  // While changes cannot be stored, more of them would only end up in the spool.
  if (!writer_->can_store()) return;
  jobs_.run_in_background([&](const Progress& progress) {
    caretaker_.make_round(writer_->equip(make_site(progress), fetcher_));
  });
}

Space Daemon::space() {
  return usable_space(members(), role_->policies().policy_for("/").coding,
                      vfs().totals().live_bytes);
}

void Daemon::close() {
  open_.state.announce_closing();
  jobs_.close();
  role_->drain();  // while the timers still keep the lease
  timers_.clear();
  damage_.save();
  role_->close();
}

}  // namespace strewfs
