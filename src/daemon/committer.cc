#include "daemon/committer.h"

#include "base/log.h"

#include <cerrno>
#include <utility>

namespace strewfs {
namespace {

constexpr Duration kRetryPause = std::chrono::milliseconds(200);

PendingStripes pending_of(const std::vector<UnlistedStripe>& stripes) {
  PendingStripes pending;
  for (const UnlistedStripe& stripe : stripes) pending.push_back(stripe.pending);
  return pending;
}

}  // namespace

Committer::Committer(CatalogStore& catalog, Vfs& vfs, Uploader& uploader, LogWriter& log,
                     Spool& spool, Clock& clock)
    : catalog_(catalog), vfs_(vfs), uploader_(uploader), log_(log), spool_(spool), clock_(clock) {}

void Committer::attempt() {
  const std::vector<UnlistedStripe> stripes = vfs_.cut();
  try {
    uploader_.wait_until_stored(pending_of(stripes));  // a commit names only stored stripes
  } catch (const Error& error) {
    if (error.fault() == Fault::kFull) publish_deletions(error);
    throw;
  }
  vfs_.promote(stripes);
  publish();
}

// Deletions that overtake earlier changes may remove the last copy on the backends of what those
// changes copied. So the earlier changes are made durable here first.
void Committer::publish_deletions(const Error& lack) {
  const Changes deletions = vfs_.early_deletions();
  try {
    if (!deletions.empty()) save_spool();
  } catch (const Error& error) {
    publish();
    fail(Fault::kFull,
         "{}; deleted files are freed once the data that waits is safe on the local disk: {}",
         lack.what(), error.what());
  }
  vfs_.promote_early(deletions);
  publish();
}

const Changes& Committer::send_ready() {
  const JobTransaction job = catalog_.begin_job();
  Branch& branch = job->branch();
  if (!branch.ready().empty()) Spool::stamp(*job, log_.first_epoch(), ++sends_);
  return branch.send();
}

void Committer::publish() {
  const Lock publishing(publishing_);
  const Changes& changes = send_ready();
  if (changes.empty()) return;
  keep_spool_fitting(changes);
  try {
    log_.publish(changes);
  } catch (const std::exception&) {
    can_publish_ = false;
    throw;
  }
  can_publish_ = true;
  const Changes published = catalog_.begin_job()->branch().acknowledge();
  const Lock spooling(spooling_);
  if (spool_.is_pending() && spool_.is_stored_by(published)) spool_.remove();
}

// A full local disk must not hold up a commit. After a crash, the old spool becomes a snapshot.
void Committer::keep_spool_fitting(const Changes& changes) {
  const Lock spooling(spooling_);
  try {
    if (spool_.is_pending() && !spool_.is_stored_by(changes)) save_spool_if_outdated();
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

bool Committer::save_spool() {
  const Lock spooling(spooling_);
  if (catalog_.branch_state().is_empty) return false;
  save_spool_if_outdated();
  return true;
}

void Committer::save_spool_if_outdated() {
  if (!spool_.is_pending() || spooled_version_ != catalog_.branch_state().version) {
    spooled_version_ = spool_.save(vfs_, log_);
  }
}

void Committer::lead() {
  ++started_;
  std::optional<Error> failure;
  {
    const Unlocked unlocked(mutex_);
    try {
      attempt();
    } catch (const Error& error) {
      failure = error;
    } catch (const std::exception& error) {
      failure.emplace(Fault::kFailed, error.what());
    }
    if (const std::optional<Error> overtaken = log_.overtaken()) {
      vfs_.refuse_changes(Error(Fault::kPosix, overtaken->what(), EROFS));
    }
  }
  ended_ = started_;
  failure_ = std::move(failure);
  if (!failure_) last_success_ = ended_;
  attempt_ended_.notify_all();
}

void Committer::commit(Duration timeout) {
  const Instant deadline = clock_.now() + timeout;
  Lock lock(mutex_);
  const std::uint64_t needed = started_ + 1;  // a running attempt has made its cut already
  while (last_success_ < needed) {
    const std::uint64_t seen = ended_;
    if (started_ == ended_) lead();
    while (ended_ == seen) attempt_ended_.wait(lock);
    if (!failure_ || last_success_ >= needed) continue;

    const bool may_pass = failure_->fault() == Fault::kUnavailable;
    if (may_pass ? clock_.now() + kRetryPause >= deadline : ended_ >= needed)
      throw Error(*failure_);
    if (!may_pass) continue;
    lock.unlock();
    clock_.sleep_for(kRetryPause);
    lock.lock();
  }
}

void Committer::commit_ready(Duration timeout) {
  for (const Instant deadline = clock_.now() + timeout;; clock_.sleep_for(kRetryPause)) {
    try {
      publish();
      return;
    } catch (const Error& error) {
      if (error.fault() != Fault::kUnavailable || clock_.now() + kRetryPause >= deadline) throw;
    }
  }
}

void Committer::commit_if_due(Duration interval) {
  const std::optional<Instant> since = catalog_.changed_since();
  if (const Lock spooling(spooling_); spool_.is_pending()) interval = {};
  if (failure() || (since && clock_.now() - *since >= interval)) commit({});
}

std::optional<Error> Committer::failure() const {
  const Lock lock(mutex_);
  return failure_;
}

}  // namespace strewfs
