#include "fuse/thread_quota.h"

namespace strewfs {

void ThreadQuota::run(std::function<void()> job) {
  Lock lock(mutex_);
  waiting_.push_back(std::move(job));
  if (free_places_ == 0) return;
  --free_places_;
  while (!waiting_.empty()) {
    const std::function<void()> next = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    next();
    lock.lock();
  }
  ++free_places_;
}

}  // namespace strewfs
