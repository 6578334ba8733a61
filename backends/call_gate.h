#pragma once

#include <condition_variable>
#include <cstdint>
#include <list>

#include "backends/backend.h"
#include "base/mutex.h"

namespace strewfs {

// A call that moves more than this keeps a slow line busy for a while.
constexpr std::uint64_t kLargeCallBytes = 256 * kKiB;

// Lets a backend's calls run in the order of their coming, as long as their weights together fit
// its capacity. One always may. A call that waits makes progress whenever one that runs does, so a
// queue is never taken for silence. Thread-safe.
class CallGate {
 public:
  class Pass;

  explicit CallGate(std::uint64_t capacity) : capacity_(capacity) {}

  void set_capacity(std::uint64_t capacity);

 private:
  struct Entry {
    const Call& call;
    std::uint64_t weight = 0;
    std::optional<Instant> entered;  // the call's last progress when it was let in
  };
  using Entries = std::list<Entry>;

  std::optional<std::uint64_t> load_with(const Entry& waiter) const REQUIRES(mutex_);
  void note_progress_of(const Entry& entry) REQUIRES(mutex_);

  Mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t capacity_ GUARDED_BY(mutex_);
  Entries entries_ GUARDED_BY(mutex_);  // the oldest first
  Instant last_progress_ GUARDED_BY(mutex_) = Instant::min();
};

// A call's place behind the gate, for as long as it lives.
class CallGate::Pass {
 public:
  // Waits for it. Throws kUnavailable if the call is cancelled meanwhile.
  Pass(CallGate& gate, std::uint64_t weight, Call& call);
  Pass(const Pass&) = delete;
  Pass& operator=(const Pass&) = delete;
  ~Pass();

  // The weight that was behind the gate once this call had entered.
  std::uint64_t load() const { return load_; }

 private:
  CallGate& gate_;
  Entries::iterator entry_;
  std::uint64_t load_ = 0;
};

}  // namespace strewfs
