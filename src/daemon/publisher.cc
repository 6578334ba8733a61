#include "daemon/publisher.h"

#include <algorithm>

#include "base/log.h"
#include "base/wire.h"
#include "daemon/recorded_policies.h"
#include "daemon/spool.h"
#include "jobs/history/forks.h"
#include "jobs/history/snapshots.h"
#include "jobs/members/binding.h"
#include "jobs/members/member_names.h"
#include "jobs/members/place_history.h"
#include "jobs/share_count.h"
#include "jobs/usage.h"
#include "log/log_upkeep.h"
#include "log/reserve_size.h"
#include "pool/backend_health.h"
#include "pool/numbered_names.h"

namespace strewfs {
namespace {

using std::chrono::seconds;

// Trimming also looks for other histories, which a sync client may bring at any time.
constexpr Duration kLongestTrimPause = seconds(60);

constexpr Duration kUpkeepPollInterval = std::chrono::milliseconds(2);

// Differs whenever a member may have missed something.
std::string health_record(const Members& members) {
  std::string record;
  for (const auto& member : members) {
    const MemberReport report = member->report();
    record += to_wire(report.online, report.full, report.online ? report.setbacks : 0);
  }
  return record;
}

}  // namespace

Publisher::Publisher(OpenVolume& open, const OpenOptions& options, std::unique_ptr<LogWriter> log,
                     const Listing& commits, Vfs& vfs, Uploader& uploader, Journal& journal)
    : MetadataWriter(open.catalog, open.volume, open.members, open.store.timeout,
                     open.config.memory_bytes),
      open_(open),
      replicas_(open.volume.replicas()),
      log_(std::move(log)),
      found_(log_->head()),
      vfs_(vfs),
      uploader_(uploader),
      journal_(journal),
      committer_(open.catalog, vfs, uploader, *log_, journal, open.runtime.clock) {
  Membership membership = name_members(found_.membership, open.config, open.members);
  policies_ = options.keep_policies
                  ? recorded_policies(*view(), membership)
                  : choose_policies(*view(), membership, open.config, open.volume.generation(),
                                    options.allow_weaker);
  history_ = choose_history(*view(), options.keep_policies ? std::nullopt : open.config.history,
                            options.allow_weaker);
  membership.quorum = quorum_for(membership.members.size(), policies_.largest_parity());
  // The epoch's first commit drops any unacknowledged tail for good.
  log_->publish(membership);
  replicas_.set_largest_parity(policies_.largest_parity());
  open.remember(log_->head().id);
  fork_count_ = find_forks(replicas_, log_->head(), commits).size();
  uploader_.set_epoch(log_->epoch());
}

void Publisher::start_writing() {
  const auto begin_epoch = [&](Catalog& catalog, Packer& /*packer*/) {
    // A reader may have seen the inodes of a tail that is dropped, and still hold them.
    catalog.skip_numbers_to(static_cast<std::uint64_t>(log_->epoch()));
    record_policies(catalog, policies());
    record_places(catalog, open_.config);
    record_history(catalog, history_);
  };
  count_shares(open_.catalog, open_.members);
  vfs_.outflow().set_first_epoch(log_->epoch());
  if (vfs_.read_only()) {
    journal_.kept_catalog().start(open_.catalog, found_);
    vfs_.start_writing(policies(), [&](Catalog& catalog, Packer& packer) {
      journal_.replay(vfs_, found_, packer, policies());
      restore_spool(catalog, packer);
      begin_epoch(catalog, packer);
    });
    journal_.start();
  } else {
    vfs_.set_policies(policies());
    vfs_.amend(begin_epoch);
  }
  remove_stored_spools();
  has_unsent_ = !SetAside(open_).paths().empty();
  shares_of_unsent_ = SetAside(open_).shares();
  points_.emplace(*this, history_);
  take_point_if_due([](const std::string&) {});  // before this mount's changes are committed
  try {
    if (journal_.size_bytes() == 0) committer_.commit({});
  } catch (const Error& error) {
    log::debug("the first changes wait for a later commit: {}", error.what());
  }
}

// One that was set aside can fit too, if it came from another state directory.
void Publisher::restore_spool(Catalog& catalog, Packer& packer) {
  for (const std::string& path : spools_in(open_.state.path())) {
    std::string misfit = "another writer has changed the volume since";
    std::optional<Spool> spool;
    try {
      spool.emplace(path, open_.local_key());
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
      misfit = error.what();
    }
    if (spool && !spool->is_in(catalog) && spool->fits(found_) && catalog.branch().empty()) {
      log::info("storing what release 1 left pending");
      spool->lay_over(catalog, packer, policies(), found_.membership);
    }
    if (spool && spool->is_in(catalog)) {
      stored_spools_.push_back(path);
    } else if (path == open_.state.spool_path()) {
      log::warning("what release 1 left pending cannot be added, since {}; it is kept as {}",
                   misfit, set_aside(open_.disk, path, open_.state.path(), open_.runtime.random));
    }
  }
}

// A spool goes once the journal has its changes, or the backends.
void Publisher::remove_stored_spools() {
  try {
    if (!stored_spools_.empty()) journal_.sync();
    for (const std::string& path : stored_spools_) remove_spool(open_.disk, path);
    stored_spools_.clear();
  } catch (const Error& error) {
    log::warning("the spool of release 1 stays for now: {}", error.what());
  }
}

PolicySet Publisher::policies() {
  const Lock lock(policies_mutex_);
  return policies_;
}

void Publisher::adopt_policies(const PolicySet& policies) {
  Membership membership = log_->head().membership;
  const std::uint32_t quorum = quorum_for(membership.members.size(), policies.largest_parity());
  if (std::exchange(membership.quorum, quorum) != quorum) log_->publish(membership);
  replicas_.set_largest_parity(policies.largest_parity());
  record_policies(*begin_job(), policies);
  vfs_.set_policies(policies);
  const Lock lock(policies_mutex_);
  policies_ = policies;
}

bool Publisher::other_state_needs(const ObjectName& share) const {
  if (fork_count_ > 0) return true;
  return has_unsent_ && (!shares_of_unsent_ || shares_of_unsent_->contains(share));
}

void Publisher::keep_other_states(StripeStore& stripes, const Progress& progress) {
  if (fork_count_ > 0) {
    // Should it fail, the rest of a history may be hours in coming, and every look is billed.
    absorbing_pause_ = std::clamp<Duration>(2 * absorbing_pause_, seconds(1), kLongestTrimPause);
    next_absorbing_ = open_.runtime.clock.now() + absorbing_pause_;
    absorb_forks(*this, stripes, progress, open_.config.gc_grace);
    absorbing_pause_ = {};
    const Lock lock(upkeep_);
    trim_log();
  }
  if (!has_unsent_) return;
  const SetAside unsent(open_);
  for (const std::string& path : unsent.paths()) {
    try {
      if (std::ranges::count(stored_spools_, path) > 0) continue;
      unsent.keep_as_snapshot(*this, stripes, progress, path);
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
      log::warning("{} stays, since not all of it can become a snapshot: {}", path, error.what());
    }
  }
  has_unsent_ = false;
}

// Whether this machine made the last change, or is about to. A mount that changes nothing must not
// seem to have, or another machine's journal would no longer fit the volume.
bool Publisher::has_last_word() {
  const Commit last = head();
  const std::vector<Mark> marks = Base::of(*view(), last).marks;
  return marks.empty() || marks.front().machine == open_.store.machine ||
         !open_.catalog.branch_state().is_empty;
}

void Publisher::take_point_if_due(const Progress& progress, PointKeeper::Occasion occasion) {
  try {
    if (!points_.value().is_point_due(*this, occasion) || !has_last_word()) return;
    log_->take_turn();
    points_.value().take_point(*this, progress);
  } catch (const Error& error) {
    log::warning("a point of history is put off: {}", error.what());
  }
}

void Publisher::tend_history(const Progress& progress, bool is_idle) {
  const bool has_expired = !points_.value().find_points_to_drop(*this).empty();
  if (!can_publish()) return;
  take_point_if_due(progress);
  if (has_expired && !is_idle && has_last_word()) drop_expired_points();
}

bool Publisher::can_publish() const {
  return !log_->overtaken() && committer_.can_publish() && replicas_.is_quorum(replicas_.online());
}

void Publisher::commit_own() {
  committer_.commit_ready(timeout_of(open_.config));
}

void Publisher::commit() {
  uploader_.hurry();
  committer_.commit(timeout_of(open_.config));
}

void Publisher::commit_batch() {
  committer_.commit_batch(timeout_of(open_.config));
}

std::vector<std::string> Publisher::settle() {
  Clock& clock = open_.runtime.clock;
  const Instant deadline = clock.now() + timeout_of(open_.config);
  const CommitId committed = log_->head().id;
  replicas_.settle(timeout_of(open_.config));
  // A long job can hold off the log's upkeep.
  Lock lock(upkeep_, std::defer_lock);
  while (!lock.try_lock()) {
    if (clock.now() >= deadline) return members_behind(committed);
    clock.sleep_for(kUpkeepPollInterval);
  }
  try {
    if (can_store() && !log_->is_resting() && clock.now() < deadline) {
      for (Member* member : replicas_.online()) {
        if (member->takes_commits()) continue;
        member->health().writes().note_reason_to_hope();  // its refusal may have passed
        caught_up_with_.clear();
      }
      catch_up_members();
    }
  } catch (const Error& error) {
    log::debug("all is committed, but a backend has yet to catch up: {}", error.what());
  }
  return members_behind(committed);
}

std::vector<std::string> Publisher::members_behind(CommitId commit) {
  std::vector<Member*> behind = replicas_.online();
  for (const auto& [name, holders] : replicas_.list(kLogFolder).holders) {
    if (CommitId::from_name(name) < commit) continue;
    for (Member* holder : holders) std::erase(behind, holder);
  }
  std::vector<std::string> names;
  names.reserve(behind.size());
  for (const Member* member : behind) names.push_back(member->name());
  return names;
}

bool Publisher::free_deleted_files() {
  const std::optional<Error> failure = committer_.failure();
  return vfs_.free_discarded(failure && failure->fault() == Fault::kFull);
}

void Publisher::commit_if_due() {
  const bool needs_room = free_deleted_files();
  committer_.commit_if_due(needs_room ? Duration() : open_.config.commit_interval - kCommitTick);
}

void Publisher::keep_lease(bool is_idle) {
  if (!is_idle) uploader_.retry();
  open_.remember(log_->head().id);
  log_->keep_lease(is_idle);
  uploader_.set_epoch(log_->epoch());
}

void Publisher::end_turn() {
  commit();
  const Lock lock(upkeep_);
  replicas_.settle(timeout_of(open_.config));
  log_->end_turn();
}

void Publisher::catch_up_members() {
  const std::size_t reserve = reserve_pieces_for(vfs_.totals().inodes);
  const std::string health = to_wire(health_record(open_.members));
  const std::string situation = health + to_wire(std::uint64_t{reserve});
  if (replicas_.take_skipped()) caught_up_with_.clear();
  if (situation == caught_up_with_) return;
  if (!caught_up_with_.starts_with(health)) {  // else only the reserve's size has changed
    replicate(replicas_, log_->head());
    trim_is_due_ = true;
  }
  restore_reserve(replicas_, reserve);
  caught_up_with_ = situation;
}

void Publisher::keep_log() {
  const Lock lock(upkeep_);
  if (log_->is_resting() || log_->overtaken() || !replicas_.is_quorum(replicas_.online())) return;
  catch_up_members();
  // Before the merge too, which fails if another history has taken its runs.
  if (trim_is_due_ || open_.runtime.clock.now() >= next_trim_) trim_log();
  if (const std::vector<Run> runs = runs_to_merge(log_->head()); !runs.empty()) {
    merge(*log_, replicas_, runs);
    trim_log();
  }
}

void Publisher::trim_log() {
  trim_is_due_ = true;
  fork_count_ = trim(*log_, replicas_).size();
  trim_is_due_ = false;
  next_trim_ = open_.runtime.clock.now() + kLongestTrimPause;
}

std::vector<std::string> Publisher::problems() {
  std::vector<std::string> problems;
  std::optional<Error> failure = log_->overtaken();
  if (!failure) failure = committer_.failure();
  if (!failure) failure = uploader_.failure();
  if (failure) problems.push_back(fmt::format("changes cannot be stored: {}", failure->what()));
  if (fork_count_ > 0) {
    problems.emplace_back(
        "two machines wrote at once, so the volume has two histories; the other one becomes a "
        "snapshot once all of it has arrived, and nothing is removed until then");
  }
  return problems;
}

void Publisher::drain() {
  uploader_.hurry();
  try {
    committer_.commit({});
  } catch (const Error& error) {
    log::debug("{}", error.what());
    open_.volume.watch(seconds(1), true);
  }
}

// A mount that has changed nothing must not seem to have, or another machine's journal would no
// longer fit the volume.
void Publisher::store_usage() {
  const Commit head = log_->head();
  if (!is_large(head) || head.last_change == found_.last_change) return;
  const std::optional<std::set<StripeNumber>> touched =
      open_.catalog.begin_user()->touched_stripes();
  const std::optional<StoredUsage> usage = StoredUsage::measure(*this, found_.last_change, touched);
  if (!usage) return;
  const Record record = usage->record_for({log_->epoch(), head.id.sequence + 1});
  log_->publish(Changes{{record.key, record.value}});
  open_.catalog.begin_user()->load(record);
}

void Publisher::close() {
  uploader_.hurry();
  committer_.commit({});
  remove_stored_spools();
  take_point_if_due([](const std::string&) {}, PointKeeper::Occasion::kClosing);
  try {
    store_usage();
    replicas_.settle();
    keep_log();
    replicas_.settle();
    journal_.kept_catalog().start(open_.catalog, log_->head());
  } catch (const Error& error) {
    log::warning("all is committed, but the next mount has some tidying to do: {}", error.what());
  }
}

}  // namespace strewfs
