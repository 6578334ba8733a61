#include "backends/call_gate.h"

#include <algorithm>

#include "backends/pacer.h"
#include "base/error.h"

namespace strewfs {

void CallGate::set_capacity(std::uint64_t capacity) {
  const Lock lock(mutex_);
  capacity_ = capacity;
  changed_.notify_all();
}

// Nothing while `waiter` must wait. A call that was given up may hang for ever, and does not count.
std::optional<std::uint64_t> CallGate::load_with(const Entry& waiter) const {
  std::uint64_t load = 0;
  for (const Entry& entry : entries_) {
    if (&entry == &waiter) break;
    if (entry.call.cancelled()) continue;
    if (!entry.entered) return std::nullopt;
    load += entry.weight;
  }
  if (load > 0 && load + waiter.weight > capacity_) return std::nullopt;
  return load + waiter.weight;
}

// Entering is no progress: a dead backend lets any number of calls in.
void CallGate::note_progress_of(const Entry& entry) {
  const Instant last = entry.call.last_progress();
  if (entry.entered && last > *entry.entered) last_progress_ = std::max(last_progress_, last);
}

CallGate::Pass::Pass(CallGate& gate, std::uint64_t weight, Call& call) : gate_(gate) {
  Lock lock(gate_.mutex_);
  entry_ = gate_.entries_.insert(gate_.entries_.end(), {call, weight});
  while (!call.cancelled()) {
    for (const Entry& entry : gate_.entries_) gate_.note_progress_of(entry);
    if (gate_.last_progress_ > call.last_progress()) call.note_progress();
    if (const std::optional<std::uint64_t> load = gate_.load_with(*entry_)) {
      load_ = *load;
      entry_->entered = call.last_progress();
      gate_.changed_.notify_all();
      return;
    }
    gate_.changed_.wait_for(lock, kCancelPollInterval);
  }
  gate_.entries_.erase(entry_);
  fail(Fault::kUnavailable, "the call was given up");
}

CallGate::Pass::~Pass() {
  const Lock lock(gate_.mutex_);
  gate_.note_progress_of(*entry_);
  gate_.entries_.erase(entry_);
  gate_.changed_.notify_all();
}

}  // namespace strewfs
