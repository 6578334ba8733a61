#include "daemon/replica.h"

#include <algorithm>

#include "base/log.h"
#include "daemon/claimant.h"
#include "daemon/join/join.h"
#include "daemon/recorded_policies.h"
#include "jobs/repair/repair.h"
#include "log/anchors.h"
#include "log/runs.h"
#include "pool/backend_health.h"
#include "pool/idle.h"
#include "volume/migration.h"
#include "volume/reshare.h"

namespace strewfs {
namespace {

// A mount that can read already is not held up for long, since it becomes writable by itself.
constexpr Duration kLongestWaitForQuorum = std::chrono::seconds(5);
constexpr Duration kLongestWaitBeforeOffline = std::chrono::seconds(1);
constexpr Duration kFirstPublishingPause = std::chrono::seconds(1);
constexpr Duration kLongestPublishingPause = std::chrono::seconds(30);

constexpr Duration kLongestLoadingPause = std::chrono::minutes(10);
// Another machine's gc may wait for this one's base.
constexpr Duration kIdleFollowPause = std::chrono::minutes(10);

bool asks_and_may_write(const Config& config, OpenOptions::Access access) {
  if (access == OpenOptions::Access::kRead) return false;
  if (access == OpenOptions::Access::kWrite) require_private_key(config.signature);
  if (!config.signature || config.signature->can_sign()) return true;
  log::warning("mounting read-only: the config holds only the public key of `signature`");
  return false;
}

// Nothing tells a sync folder from any other directory, but a team has none.
bool may_have_sync_folders(const Config& config) {
  const auto is_directory = [](const BackendConfig& backend) {
    return std::holds_alternative<DirectoryOptions>(backend.options.place);
  };
  return (!config.coordinator || config.coordinator->empty()) &&
         std::ranges::any_of(config.backends, is_directory);
}

bool may_pass(const Error& error) {
  return error.fault() == Fault::kUnavailable || error.fault() == Fault::kFull;
}

}  // namespace

Replica::Replica(OpenVolume& open, OpenOptions options, StripeStore& stripes, VfsHost& host)
    : Metadata(open.catalog, open.volume, open.members, open.store.timeout,
               open.config.memory_bytes),
      open_(open),
      options_(std::move(options)),
      stripes_(stripes),
      host_(host),
      wants_to_write_(asks_and_may_write(open.config, options_.access)),
      uploader_(stripes.uploader()) {
  if (wants_to_write_ && start_writing_or_offline()) return;
  const Head head = wants_to_write_ ? find_head(open.volume.replicas(), open.remembered)
                                    : first_look(open.deadline);
  // The catalog on the disk is the base of a journal that is left, and must stay so.
  const bool keeps_catalog = wants_to_write_ && !journal_->is_left();
  follower_ = std::make_unique<LogFollower>(open, options_, head,
                                            keeps_catalog ? open.state.catalog_path() : "");
  make_vfs(follower_->head().membership);
  is_deferred_ = open.catalog.stand_in() != nullptr;
}

// False if the replica can only follow for now.
bool Replica::start_writing_or_offline() {
  open_.state.lock(options_.control_address);
  const Config& config = open_.config;
  journal_.emplace(
      JournalOptions{open_.disk, open_.state.path(), open_.state.catalog_path(), open_.local_key(),
                     open_.runtime, open_.store.machine, config.is_local, config.journal_bytes},
      open_.catalog);
  presence_.emplace(open_);
  presence_->set_has_journal(journal_->is_left() || !SetAside(open_).paths().empty() ||
                             !spools_in(open_.state.path()).empty());
  durability_.emplace(
      *journal_, open_.catalog, [this] { return publisher(); }, config.is_local, clock());

  const bool may_be_offline = may_start_offline(config, options_);
  // The markers have been waited for already.
  const bool is_cut_off = open_.is_from_kept_key || !replicas().is_quorum(replicas().online());
  if (may_be_offline && is_cut_off && start_offline("too few backends answer")) return true;
  Head first;
  try {
    first = first_look(may_be_offline
                           ? std::min(open_.deadline, clock().now() + kLongestWaitBeforeOffline)
                           : open_.deadline);
  } catch (const Error& error) {
    if (!may_be_offline || !may_pass(error)) throw;
    if (start_offline(error.what())) return true;
    first = first_look(open_.deadline);
  }

  std::string obstacle;
  try {
    if (first.commit.has_many_writers) preload(first.commit);
    start_publishing(first.commit, [&](const Head& head) { show_at_start(head); });
    return true;
  } catch (const Error& error) {
    if (!may_pass(error) || (vfs_ && !vfs_->read_only() && !is_offline_)) throw;
    obstacle = explain_obstacle(error);
    if (options_.access == OpenOptions::Access::kWrite) throw Error(error.fault(), obstacle);
  }
  publisher_.reset();
  if (!is_offline_) vfs_.reset();
  if (!is_offline_ && may_be_offline && start_offline(obstacle)) return true;
  log::warning("{} until changes can be stored: {}",
               is_offline_ ? "the journal waits" : "mounting read-only", obstacle);
  const Lock lock(mutex_);
  obstacle_ = obstacle;
  return is_offline_;
}

// Most of the work of loading, before the lease keeps others waiting.
void Replica::preload(const Commit& head) {
  if (journal_->is_left() || !is_large(head)) return;
  open_.load_catalog(open_.state.catalog_path(), head);
  journal_->kept_catalog().start(open_.catalog, head);
}

void Replica::show_at_start(const Head& head) {
  const Commit& commit = head.commit;
  // A journal must be shown from the start, and a migration is not over until the catalog has been
  // stored with an index. Other writers would trim the runs under a stand-in.
  const bool may_defer = options_.loads_in_background && !commit.is_format1() &&
                         !journal_->is_left() && spools_in(open_.state.path()).empty() &&
                         !commit.has_many_writers && !open_.config.has_many_writers.value_or(false);
  if (!examine_journal(head)) return;
  open_.load_catalog(open_.state.catalog_path(), commit, may_defer);
  make_vfs(commit.membership);
}

// False if the journal has been replayed over the kept catalog, and so has yet to be merged.
bool Replica::examine_journal(const Head& head) {
  if (!journal_->is_left()) return true;
  try {
    const Base base = Base::of(*open_.view_of(head.commit), head.commit);
    if (journal_->try_to_fit(base) || journal_->is_published_in(base)) return true;
    if (start_from_kept([&](const KeptCatalog::Found& kept) {
          return open_.shows(head, kept.commit->last_change);
        })) {
      return false;
    }
    journal_->set_aside();
    return true;
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt) throw;
    fail(Fault::kUnavailable,
         "commit {} cannot be read: {}; if a sync client fills the backends, let it finish",
         head.commit.id.sequence, error.what());
  }
}

// Returns the head as it stands, which says who the members are.
Head Replica::look_once() {
  Replicas& replicas = open_.volume.replicas();
  Head head = find_head(replicas, open_.remembered);
  open_.volume.set_membership(head.commit.membership);
  if (replicas.is_quorum(head.log.answered)) return head;
  // The slow were not waited for, but are needed after all.
  open_.volume.watch(timeout_of(open_.config), true);
  head = find_head(replicas, open_.remembered);
  open_.volume.set_membership(head.commit.membership);
  return head;
}

Head Replica::first_look(Instant deadline) {
  Clock& clock = open_.runtime.clock;
  const Instant quorum_deadline = std::min(deadline, clock.now() + kLongestWaitForQuorum);
  for (;;) {
    try {
      Head head = look_once();
      if (!wants_to_write_ || open_.volume.replicas().is_quorum(head.log.answered) ||
          clock.now() >= quorum_deadline) {
        return head;
      }
    } catch (const Error& error) {
      if (error.fault() != Fault::kUnavailable || clock.now() >= deadline) throw;
    }
    clock.sleep_for(kPauseWhileBackendsAreAway);
    open_.volume.watch(kPauseWhileBackendsAreAway, true);
  }
}

void Replica::make_vfs(const Membership& membership) {
  recorded_policies_ = shield_plain_text(recorded_policies(*view(), membership), open_.config);
  vfs_ = std::make_unique<Vfs>(open_.catalog, uploader_, stripes_.fetcher(), host_,
                               VfsOptions{.runtime = open_.runtime,
                                          .policies = recorded_policies_,
                                          .read_only = true,
                                          .max_change_bytes = open_.max_change_bytes(),
                                          .dedup_key = open_.volume.keys().dedup,
                                          .is_local = open_.config.is_local});
  if (journal_) {
    catch_up_.emplace(open_, *vfs_, *journal_, *presence_, stripes_.damage(),
                      std::bind_front(&Replica::join, this));
  }
}

std::size_t Replica::join(LogWriter& log, const Listing& commits) {
  return join_forks(*this, log, stripes_, {key_of(presence_->self()), open_.remembered}, commits);
}

// `show` brings the filesystem to the head that was read under the lease, unless it is offline.
void Replica::start_publishing(const Commit& known, const std::function<void(const Head&)>& show) {
  open_.require_known_volume();
  if (open_.is_from_kept_key || is_offline_) confirm_key(open_.volume);
  if (open_.config.is_local) note_marker_wait(open_.state, replicas().online());
  Claimant claimant = this_process(open_.state.identity());
  claimant.term = open_.config.lease;
  auto log = std::make_unique<LogWriter>(
      open_.volume.replicas(), std::move(claimant),
      LogWriter::Options{
          .migration = [this](const LogWriter& writer) { migrate_markers(open_.volume, writer); },
          .note_author = std::bind_front(&Presence::note_author, &*presence_),
          .is_shared = options_.keep_policies
                           ? known.has_many_writers
                           : choose_writers(known, open_.config, options_.allow_weaker),
          .can_merge = open_.config.is_local,
          .may_fork = may_have_sync_folders(open_.config)});
  Head head = log->begin(open_.remembered, options_.break_lease);
  open_.check_rollback(head, options_.accept_rollback);
  if (!is_offline_) {
    join(*log, head.log);
    head.commit = log->head();
    admit_members(open_.volume, head.commit.membership);
    show(head);
  }
  if (is_offline_) {
    catch_up_->arrive(*log, follower_->head(), head);
    follower_->note_shown(log->head());
  }
  publisher_ = std::make_unique<Publisher>(open_, options_, std::move(log), head.log, *vfs_,
                                           uploader_, *journal_, *presence_, *catch_up_);
  is_deferred_ = open_.catalog.stand_in() != nullptr;
  if (is_deferred_) return;
  try {
    // A follower has left the state directory's catalog to a journal, which is dealt with by now.
    if (open_.catalog.begin_user()->path().empty()) load_head();
    publisher_->start_writing();
  } catch (const Error&) {
    publisher_.reset();  // gives the lease back
    throw;
  }
  active_publisher_ = publisher_.get();
  is_offline_ = false;
}

std::uint64_t Replica::pending_bytes() const {
  return uploader_.pending_bytes() + vfs_->outflow().held_back_bytes();
}

bool Replica::read_only() const {
  if (publisher() != nullptr || is_offline_) return false;
  return follower_ || publisher_->log().is_resting();
}

void Replica::load_catalog() {
  if (!is_deferred_ && !is_moving_) return;
  const Lock following(following_);
  if (!is_deferred_) return;
  try {
    follower_ ? follower_->load_deferred(*vfs_) : load_and_publish();
  } catch (const Error& error) {
    is_deferred_ = open_.catalog.stand_in() != nullptr;
    const Lock lock(mutex_);
    load_failure_ = is_deferred_ ? error.what() : "";
    pause_ = std::clamp(2 * pause_, kFirstPublishingPause, kLongestLoadingPause);
    next_try_ = open_.runtime.clock.now() + pause_;
    throw;
  }
  is_deferred_ = false;
  const Lock lock(mutex_);
  load_failure_.clear();
}

void Replica::load_catalog_if_due() {
  {
    const Lock lock(mutex_);
    if (open_.runtime.clock.now() < next_try_) return;
  }
  if (!open_.loading_is_stopped) load_catalog();
}

void Replica::load_head() {
  const Commit commit = publisher_->head();
  open_.load_deferred(open_.state.catalog_path(),
                      [&](const RecordSink& sink) { read_catalog(replicas(), commit, sink); });
}

void Replica::load_and_publish() {
  load_head();
  try {
    publisher_->start_writing();
  } catch (const Error& error) {
    publisher_->log().end_turn();
    const Lock lock(mutex_);
    obstacle_ = fmt::format("{}; mend that, and mount again", error.what());
    throw;
  }
  active_publisher_ = publisher_.get();
  forget_lost_chunks(*publisher_, stripes_.damage());
}

// `recover` gives backends up for good, so it is named only if some answer, but too few.
std::string Replica::explain_obstacle(const Error& error) {
  Replicas& replicas = open_.volume.replicas();
  open_.volume.watch(std::chrono::seconds(1), true);
  const std::vector<Member*> online = replicas.online();
  if (error.fault() == Fault::kFull || online.empty() || replicas.is_quorum(online)) {
    return error.what();
  }
  return fmt::format("{}; bring them back, or run `strewfs recover` if they are gone for good",
                     error.what());
}

bool Replica::may_start_publishing(bool is_awaited) {
  if (!wants_to_write_ || !follower_ || !(is_offline_ || vfs_->read_only())) return false;
  Replicas& replicas = open_.volume.replicas();
  const Lock lock(mutex_);
  return (is_awaited || open_.runtime.clock.now() >= next_try_) &&
         (replicas.is_quorum(replicas.online()) || may_have_old_members());
}

// An offline mount does not follow the log, so only an outsider among its backends tells it that
// the members may have changed.
bool Replica::may_have_old_members() const {
  const auto is_outsider = [](const auto& member) { return member->health().is_outsider(); };
  return is_offline_ && std::ranges::any_of(open_.members.list(), is_outsider);
}

void Replica::try_to_publish() {
  // The user gave these for the state that the volume was in then, not for whatever came later.
  options_.break_lease = options_.accept_rollback = false;
  std::optional<Lock> following;
  try {
    if (may_have_old_members()) look_once();
    start_publishing(follower_->head(), [&](const Head& head) {
      following.emplace(following_);
      is_moving_ = true;
      if (examine_journal(head)) follower_->move_to(*vfs_, head.commit);
    });
    log::info("the backends take changes again");
  } catch (const Error& error) {
    const Lock lock(mutex_);
    if (std::exchange(obstacle_, error.what()) != error.what()) {
      log::warning("{}: {}",
                   is_offline_ ? "changes stay in the journal" : "the mount stays read-only",
                   obstacle_);
    }
    pause_ = std::clamp(2 * pause_, kFirstPublishingPause, kLongestPublishingPause);
    next_try_ = open_.runtime.clock.now() + pause_;
  }
  is_moving_ = false;
}

Commit Replica::head() {
  return lease_holder() != nullptr ? lease_holder()->head() : follower_->head();
}

PolicySet Replica::policies() {
  return lease_holder() != nullptr ? lease_holder()->policies() : recorded_policies_;
}

Epoch Replica::first_open_epoch() const {
  return publisher() != nullptr ? publisher()->first_open_epoch() : Epoch{UINT64_MAX};
}

bool Replica::other_state_needs(const ObjectName& share) const {
  return publisher() != nullptr && publisher()->other_state_needs(share);
}

bool Replica::is_self(const Machine& machine) const {
  return presence_ ? presence_->is_self(machine) : machine.state == state_of(open_.state);
}

bool Replica::is_following() const {
  return publisher() != nullptr ? publisher()->is_following() : read_only();
}

bool Replica::refresh() {
  if (publisher() != nullptr) return publisher()->follow();
  if (lease_holder() != nullptr) return false;
  const CommitId before = follower_->head().last_change;
  const Lock following(following_);
  if (vfs_->read_only()) follower_->follow(*vfs_);
  return follower_->head().last_change != before;
}

void Replica::poll_log(bool keeps_up) {
  const Instant now = clock().now();
  if (now < next_poll_ || (lease_holder() != nullptr && !is_following())) return;
  next_poll_ = now + kIdlePollInterval;
  const CommitId newest = newest_listed(replicas());
  keeps_up |= publisher() != nullptr && now >= next_idle_follow_;
  if (!keeps_up || newest <= head().id || newest == last_polled_) return;
  next_idle_follow_ = now + kIdleFollowPause;
  refresh();
  last_polled_ = newest;  // if it is torn, it is not asked for again
}

std::vector<std::string> Replica::problems() {
  if (publisher() != nullptr) return publisher()->problems();
  std::vector<std::string> problems = follower_ ? follower_->problems() : publisher_->problems();
  const Lock lock(mutex_);
  if (!load_failure_.empty()) problems.push_back("the catalog cannot be loaded: " + load_failure_);
  const char* state = is_offline_ ? "changes stay in the journal: " : "read-only: ";
  if (!obstacle_.empty()) problems.insert(problems.begin(), state + obstacle_);
  return problems;
}

void Replica::keep_unsent() noexcept {
  try {
    if (!vfs_->read_only()) journal_->sync();
  } catch (const std::exception& error) {
    log::warning("what is not stored yet cannot be kept on the local disk: {}", error.what());
  }
}

// With no `cause`, the rest was asked to stay.
void Replica::close_with_journal(const std::optional<Error>& cause) {
  const std::string unstored =
      cause ? fmt::format("not everything could be stored ({})", cause->what())
            : "not everything is stored";
  try {
    journal_->sync();
    journal_->close();
  } catch (const Error& error) {
    fail(Fault::kFailed,
         "{}, and the latest changes are lost, since they could not be kept on the local disk "
         "either ({})",
         unstored, error.what());
  }
  if (!cause) return;
  fail(Fault::kUnavailable, "{}; the rest is kept in {}, and goes out at the next mount", unstored,
       journal_in(open_.state.path()));
}

void Replica::close(bool leaves_unsent) {
  if (!wants_to_write_) return;
  const bool has_unsent = !vfs_->read_only() && !open_.catalog.branch_state().is_empty;
  std::optional<Error> failure;
  if (publisher() != nullptr) {
    try {
      if (!has_unsent || !leaves_unsent) publisher()->close();
    } catch (const Error& error) {
      failure = error;
    }
    open_.remember(head().id);
  } else if (has_unsent && !leaves_unsent) {
    const Lock lock(mutex_);
    failure.emplace(Fault::kUnavailable, obstacle_);
  } else if (follower_ && vfs_->read_only() && !journal_->is_left()) {
    journal_->kept_catalog().start(open_.catalog, follower_->head());
  }
  if (failure || (has_unsent && leaves_unsent)) return close_with_journal(failure);
  journal_->close();
}

}  // namespace strewfs
