#include "daemon/committer.h"

#include <cerrno>
#include <utility>

namespace strewfs {
namespace {

constexpr Duration kRetryPause = std::chrono::milliseconds(200);

PendingStripes pending_of(const Cut& cut) {
  PendingStripes stripes;
  for (const UnlistedStripe& stripe : cut.stripes) stripes.push_back(stripe.pending);
  return stripes;
}

}  // namespace

Committer::Committer(Vfs& vfs, Uploader& uploader, LogWriter& log, Clock& clock)
    : vfs_(vfs), uploader_(uploader), log_(log), clock_(clock) {}

void Committer::attempt() {
  vfs_.extend(backlog_);
  uploader_.wait_until_stored(pending_of(backlog_));  // a commit names only stored stripes
  vfs_.list_stripes(backlog_);
  if (!backlog_.changes.empty()) log_.publish(backlog_.changes);
  backlog_ = {};
}

void Committer::lead(std::unique_lock<std::mutex>& lock) {
  ++started_;
  lock.unlock();
  std::optional<Error> failure;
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
  lock.lock();
  ended_ = started_;
  failure_ = std::move(failure);
  if (!failure_) last_success_ = ended_;
  attempt_ended_.notify_all();
}

void Committer::commit(Duration patience) {
  const Instant deadline = clock_.now() + patience;
  std::unique_lock lock(mutex_);
  const std::uint64_t needed = started_ + 1;  // a running attempt has made its cut already
  while (last_success_ < needed) {
    const std::uint64_t seen = ended_;
    if (started_ == ended_) lead(lock);
    attempt_ended_.wait(lock, [&] { return ended_ > seen; });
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

void Committer::commit_if_due(Duration interval) {
  const std::optional<Instant> since = vfs_.changed_since();
  if (failure() || (since && clock_.now() - *since >= interval)) commit({});
}

std::optional<Error> Committer::failure() const {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

Cut Committer::take_backlog() {
  std::unique_lock lock(mutex_);
  attempt_ended_.wait(lock, [&] { return started_ == ended_; });
  vfs_.extend(backlog_);
  return std::exchange(backlog_, {});
}

}  // namespace strewfs
