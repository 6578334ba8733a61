#pragma once

#include <condition_variable>
#include <cstdint>

#include "base/clock.h"
#include "base/mutex.h"

namespace strewfs {

// Lets work through in the order it came, while its memory fits a limit; work that is larger than
// the limit goes alone. Thread-safe.
class MemoryGate {
 public:
  // Waits for its turn, and holds the memory while it lives.
  class Pass {
   public:
    Pass(MemoryGate& gate, std::uint64_t size_bytes);
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass();

   private:
    MemoryGate& gate_;
    const std::uint64_t size_bytes_;
  };

  MemoryGate(Clock& clock, std::uint64_t limit_bytes) : clock_(clock), limit_bytes_(limit_bytes) {}

 private:
  Clock& clock_;
  const std::uint64_t limit_bytes_;
  Mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t used_bytes_ GUARDED_BY(mutex_) = 0;
  std::uint64_t next_ticket_ GUARDED_BY(mutex_) = 0;
  std::uint64_t now_serving_ GUARDED_BY(mutex_) = 0;
};

}  // namespace strewfs
