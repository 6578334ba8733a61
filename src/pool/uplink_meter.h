#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "base/clock.h"
#include "base/mutex.h"

namespace strewfs {

// Measures how fast one backend takes large puts, to tell how much may be on its way there without
// keeping an fsync waiting for more than a few seconds.
//
// The rate is bytes over the time in which some large put was under way, so neither idle time nor
// the round trips of small puts lower it. Thread-safe.
class UplinkMeter {
 public:
  // One put, from its start to its end. It counts only if `note_stored` is called.
  class Put {
   public:
    Put(UplinkMeter& meter, std::uint64_t size_bytes);
    Put(const Put&) = delete;
    Put& operator=(const Put&) = delete;
    ~Put();

    void note_stored() { is_stored_ = true; }

   private:
    UplinkMeter& meter_;
    const std::uint64_t size_bytes_;
    const Instant start_;
    bool is_stored_ = false;
  };

  explicit UplinkMeter(Clock& clock) : clock_(clock) {}

  // What the backend takes in two seconds and two round trips. The round trips let the window grow
  // however distant it is. Nothing if no large put has ended in the last minute.
  std::optional<std::uint64_t> window_bytes() const;

  // Other backends have taken their shares far sooner. That makes it slow for a while, and for
  // longer each time in a row. False if it was slow already.
  bool note_outrun();
  bool is_slow() const { return clock_.now() < slow_until_.load(); }

 private:
  using Seconds = std::chrono::duration<double>;

  void count(std::uint64_t size_bytes, Instant now) REQUIRES(mutex_);

  Clock& clock_;
  std::atomic<Instant> slow_until_ = Instant::min();
  mutable Mutex mutex_;
  Duration slow_for_ GUARDED_BY(mutex_){};
  int running_ GUARDED_BY(mutex_) = 0;       // large puts
  Instant busy_since_ GUARDED_BY(mutex_){};  // the start of the time that is not counted yet
  Duration round_trip_ GUARDED_BY(mutex_) = Duration::max();  // the quickest put of any size
  // Sums in which the past fades.
  double bytes_ GUARDED_BY(mutex_) = 0;
  Seconds busy_ GUARDED_BY(mutex_){};
  std::optional<Instant> last_counted_ GUARDED_BY(mutex_);
};

}  // namespace strewfs
