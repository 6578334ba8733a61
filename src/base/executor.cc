#include "base/executor.h"

#include <pthread.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/mutex.h"
#include "base/signals_blocked.h"
#include "base/spare_memory.h"

namespace strewfs {
namespace {

// How long a pool that abandons its threads still waits for them.
constexpr std::chrono::milliseconds kAbandonAfter{500};

// Shared with the threads, which may outlive their pool.
struct Queue {
  Mutex mutex;
  std::condition_variable thread_left;
  std::deque<std::function<void()>> jobs GUARDED_BY(mutex);
  // The thread that went idle last is woken first: its caches are still warm.
  std::vector<std::condition_variable*> idle GUARDED_BY(mutex);
  std::size_t thread_count GUARDED_BY(mutex) = 0;
  bool closed GUARDED_BY(mutex) = false;
};

void work(const std::shared_ptr<Queue>& queue, const std::string& name) {
  pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());

  std::condition_variable wake;
  Lock lock(queue->mutex);
  while (!queue->closed) {
    if (queue->jobs.empty()) {
      queue->idle.push_back(&wake);
      wake.wait(lock);
      std::erase(queue->idle, &wake);
      continue;
    }
    std::function<void()> job = std::move(queue->jobs.front());
    queue->jobs.pop_front();
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
  }
  --queue->thread_count;
  queue->thread_left.notify_all();
}

class ThreadPool final : public Executor {
 public:
  ThreadPool(std::string name, int max_threads, Shutdown shutdown)
      : name_(std::move(name)),
        max_threads_(static_cast<std::size_t>(max_threads)),
        shutdown_(shutdown) {
    queue_->idle.reserve(max_threads_);  // a thread could not report that this allocation failed
  }

  ~ThreadPool() override {
    std::deque<std::function<void()>> dropped;
    Lock lock(queue_->mutex);
    queue_->closed = true;
    dropped.swap(queue_->jobs);
    for (std::condition_variable* wake : queue_->idle) wake->notify_one();
    const auto all_left = [&]() REQUIRES(queue_->mutex) { return queue_->thread_count == 0; };
    const bool join =
        shutdown_ == Shutdown::kJoin || queue_->thread_left.wait_for(lock, kAbandonAfter, all_left);
    lock.unlock();
    for (std::thread& thread : threads_) join ? thread.join() : thread.detach();
  }

  void submit(std::function<void()> job) override {
    const Lock lock(queue_->mutex);
    if (queue_->closed) return;
    queue_->jobs.push_back(std::move(job));
    if (!queue_->idle.empty()) {
      queue_->idle.back()->notify_one();
      queue_->idle.pop_back();
    } else if (threads_.size() < max_threads_) {
      hire();
    }
  }

 private:
  void hire() REQUIRES(queue_->mutex) {
    try {
      if (!keep_spare_memory()) throw std::bad_alloc();
      const SignalsBlocked inherited_by_the_thread;
      threads_.emplace_back(work, queue_, name_);
      ++queue_->thread_count;
    } catch (const std::exception& refusal) {
      use_spare_memory();
      if (!threads_.empty()) return;
      queue_->jobs.pop_back();
      fail(Fault::kFailed, "cannot start a thread ({}); raise the limits on memory and tasks",
           refusal.what());
    }
  }

  const std::string name_;
  const std::size_t max_threads_;
  const Shutdown shutdown_;
  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
  std::vector<std::thread> threads_;
};

class InlineExecutor final : public Executor {
 public:
  void submit(std::function<void()> job) override { job(); }
};

}  // namespace

std::unique_ptr<Executor> make_thread_pool(const std::string& name, int max_threads,
                                           Shutdown shutdown) {
  return std::make_unique<ThreadPool>(name, max_threads, shutdown);
}

std::unique_ptr<Executor> make_inline_executor() {
  return std::make_unique<InlineExecutor>();
}

}  // namespace strewfs
