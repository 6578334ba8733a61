#include "pool/request_group.h"

#include <algorithm>
#include <deque>

#include "base/mutex.h"
#include "pool/call_queue.h"

namespace strewfs {

struct RequestGroup::Mailbox {
  Mutex mutex;
  std::condition_variable posted;
  std::deque<Outcome> outcomes GUARDED_BY(mutex);

  void post(Outcome outcome) {
    Lock lock(mutex);
    outcomes.push_back(std::move(outcome));
    lock.unlock();
    posted.notify_one();
  }
};

struct RequestGroup::Started {
  CallQueue* queue;
  std::shared_ptr<Job> job;  // null once its outcome has been handed out
};

RequestGroup::RequestGroup(Clock& clock) : clock_(clock), mailbox_(std::make_shared<Mailbox>()) {}

RequestGroup::~RequestGroup() = default;

std::size_t RequestGroup::start(Member& member, Work work, IoClass io_class) {
  const std::size_t index = started_.size();
  const auto job = std::make_shared<Job>(clock_, io_class);
  job->work = std::move(work);
  job->on_end = [mailbox = mailbox_, index, &member](std::optional<Error> error) {
    mailbox->post({index, &member, std::move(error)});
  };
  started_.push_back({&member.calls(), job});
  ++running_;
  next_expiry_ = std::min(next_expiry_, job->heard + member.calls().timeout());
  member.calls().submit(job, *member.threads_);
  return index;
}

std::optional<RequestGroup::Outcome> RequestGroup::next(Instant deadline) {
  while (running_ > 0) {
    if (auto outcome = collect(std::min(deadline, next_expiry_))) return outcome;
    if (deadline < next_expiry_) break;

    next_expiry_ = Instant::max();
    for (const auto& [queue, job] : started_) {
      if (!job) continue;
      const Instant expiry = queue->silent_since(*job) + queue->timeout();
      if (expiry <= clock_.now()) queue->expire_silent();
      next_expiry_ = std::min(next_expiry_, expiry);
    }
  }
  return std::nullopt;
}

std::optional<RequestGroup::Outcome> RequestGroup::collect(Instant deadline) {
  Lock lock(mailbox_->mutex);
  while (mailbox_->outcomes.empty()) {
    if (clock_.now() >= deadline) return std::nullopt;
    clock_.wait_until(mailbox_->posted, lock, deadline);
  }
  Outcome outcome = std::move(mailbox_->outcomes.front());
  mailbox_->outcomes.pop_front();
  started_[outcome.index].job = nullptr;
  --running_;
  return outcome;
}

std::size_t RequestGroup::running() const {
  return running_;
}

Instant RequestGroup::silent_since(std::size_t index) const {
  const auto& [queue, job] = started_.at(index);
  return queue->silent_since(*job);
}

void RequestGroup::cancel() {
  for (const auto& [queue, job] : started_) {
    if (job) queue->cancel(job);
  }
}

}  // namespace strewfs
