#include "daemon/replica.h"

#include <algorithm>

#include "base/log.h"
#include "daemon/claimant.h"
#include "daemon/recorded_policies.h"
#include "jobs/repair/repair.h"
#include "log/runs.h"
#include "volume/migration.h"

namespace strewfs {
namespace {

// A mount that can read already is not held up for long, since it becomes writable by itself.
constexpr Duration kLongestWaitForQuorum = std::chrono::seconds(5);
constexpr Duration kFirstPublishingPause = std::chrono::seconds(1);
constexpr Duration kLongestPublishingPause = std::chrono::seconds(30);

constexpr Duration kLongestLoadingPause = std::chrono::minutes(10);

bool asks_and_may_write(const Config& config, OpenOptions::Access access) {
  if (access == OpenOptions::Access::kRead) return false;
  if (access == OpenOptions::Access::kWrite) require_private_key(config.signature);
  if (!config.signature || config.signature->can_sign()) return true;
  log::warning("mounting read-only: the config holds only the public key of `signature`");
  return false;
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
      fetcher_(stripes.fetcher()),
      damage_(stripes.damage()),
      host_(host),
      wants_to_write_(asks_and_may_write(open.config, options_.access)),
      uploader_(stripes.uploader()) {
  if (wants_to_write_) open.state.lock(options_.control_address);
  Head head = first_look();
  const std::string catalog_path = wants_to_write_ ? open.state.catalog_path() : "";
  if (wants_to_write_) {
    try {
      start_publishing([&](const Commit& commit) {
        // A spool must be shown from the start, and a migration is not over until the catalog has
        // been stored with an index.
        const bool may_defer = options_.loads_in_background && !commit.is_format1() &&
                               spools_in(open.state.path()).empty();
        open.load_catalog(catalog_path, commit, may_defer);
        make_vfs(commit.membership);
      });
      return;
    } catch (const Error& error) {
      if (!may_pass(error) || (vfs_ && !vfs_->read_only())) throw;
      obstacle_ = explain_obstacle(error);
      if (options_.access == OpenOptions::Access::kWrite) throw Error(error.fault(), obstacle_);
      log::warning("mounting read-only until changes can be stored: {}", obstacle_);
    }
    publisher_.reset();
    vfs_.reset();
    head = find_head(open.volume.replicas(), open.remembered);
  }
  follower_ = std::make_unique<LogFollower>(open, options_, head, catalog_path);
  make_vfs(follower_->head().membership);
  is_deferred_ = open.catalog.stand_in() != nullptr;
  // The user gave these for the state that the volume is in now, not for whatever comes later.
  options_.break_lease = options_.accept_rollback = false;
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

Head Replica::first_look() {
  Clock& clock = open_.runtime.clock;
  const Instant quorum_deadline = std::min(open_.deadline, clock.now() + kLongestWaitForQuorum);
  for (;;) {
    try {
      Head head = look_once();
      if (!wants_to_write_ || open_.volume.replicas().is_quorum(head.log.answered) ||
          clock.now() >= quorum_deadline) {
        return head;
      }
    } catch (const Error& error) {
      if (error.fault() != Fault::kUnavailable || clock.now() >= open_.deadline) throw;
    }
    clock.sleep_for(kPauseWhileBackendsAreAway);
    open_.volume.watch(kPauseWhileBackendsAreAway, true);
  }
}

void Replica::make_vfs(const Membership& membership) {
  recorded_policies_ = recorded_policies(*view(), membership);
  vfs_ = std::make_unique<Vfs>(open_.catalog, uploader_, fetcher_, host_,
                               VfsOptions{.runtime = open_.runtime,
                                          .policies = recorded_policies_,
                                          .read_only = true,
                                          .max_change_bytes = open_.max_change_bytes(),
                                          .dedup_key = open_.volume.keys().dedup});
}

// `show` brings the filesystem to the commit that was read under the lease.
void Replica::start_publishing(const std::function<void(const Commit&)>& show) {
  open_.require_known_volume();
  auto log = std::make_unique<LogWriter>(
      open_.volume.replicas(), this_process(open_.state.identity()),
      [this](const LogWriter& writer) { migrate_markers(open_.volume, writer); });
  const Head head = log->begin(open_.remembered, options_.break_lease);
  open_.check_rollback(head, options_.accept_rollback);
  show(head.commit);
  publisher_ =
      std::make_unique<Publisher>(open_, options_, std::move(log), head.log, *vfs_, uploader_);
  is_deferred_ = open_.catalog.stand_in() != nullptr;
  if (is_deferred_) return;
  try {
    publisher_->start_writing();
  } catch (const Error&) {
    publisher_.reset();  // gives the lease back
    throw;
  }
  active_publisher_ = publisher_.get();
}

bool Replica::read_only() const {
  if (publisher() != nullptr) return false;
  return follower_ || publisher_->log().is_resting();
}

void Replica::load_catalog() {
  if (!is_deferred_) return;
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

void Replica::load_and_publish() {
  open_.load_deferred(open_.state.catalog_path(), [&](const RecordSink& sink) {
    read_catalog(replicas(), publisher_->head(), sink);
  });
  try {
    publisher_->start_writing();
  } catch (const Error& error) {
    publisher_->log().end_turn();
    const Lock lock(mutex_);
    obstacle_ = fmt::format("{}; mend that, and mount again", error.what());
    throw;
  }
  active_publisher_ = publisher_.get();
  forget_lost_chunks(*publisher_, damage_);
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

bool Replica::may_start_publishing() {
  if (!wants_to_write_ || !follower_ || !vfs_->read_only()) return false;
  Replicas& replicas = open_.volume.replicas();
  const Lock lock(mutex_);
  return open_.runtime.clock.now() >= next_try_ && replicas.is_quorum(replicas.online());
}

void Replica::try_to_publish() {
  std::optional<Lock> following;
  try {
    start_publishing([&](const Commit& commit) {
      following.emplace(following_);
      follower_->move_to(*vfs_, commit);
    });
    log::info("changes can be stored, so the mount is writable");
  } catch (const Error& error) {
    const Lock lock(mutex_);
    if (std::exchange(obstacle_, error.what()) != error.what()) {
      log::warning("the mount stays read-only: {}", obstacle_);
    }
    pause_ = std::clamp(2 * pause_, kFirstPublishingPause, kLongestPublishingPause);
    next_try_ = open_.runtime.clock.now() + pause_;
  }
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

bool Replica::refresh() {
  if (lease_holder() != nullptr) return false;
  const CommitId before = follower_->head().last_change;
  const Lock following(following_);
  if (vfs_->read_only()) follower_->follow(*vfs_);
  return follower_->head().last_change != before;
}

std::vector<std::string> Replica::problems() {
  if (publisher() != nullptr) return publisher()->problems();
  std::vector<std::string> problems = follower_ ? follower_->problems() : publisher_->problems();
  const Lock lock(mutex_);
  if (!load_failure_.empty()) problems.push_back("the catalog cannot be loaded: " + load_failure_);
  if (!obstacle_.empty()) problems.insert(problems.begin(), "read-only: " + obstacle_);
  return problems;
}

void Replica::close() {
  if (publisher() != nullptr) return publisher()->close();
  if (!wants_to_write_ || !follower_ || !vfs_->read_only()) return;
  try {
    open_.catalog.close(to_wire(follower_->head().id));
  } catch (const Error& error) {
    log::debug("the next mount rebuilds the local catalog: {}", error.what());
  }
}

}  // namespace strewfs
