#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <set>

#include "base/memory_gate.h"
#include "base/mutex.h"
#include "stripe/cache/codec_cache.h"
#include "stripe/read/range_read.h"

namespace strewfs {

// Reads from the backends, within a memory limit, and keeps what one read learns for the next.
// Thread-safe.
class ShareReader final : private RangeRead::Listener {
 public:
  using DamageListener = std::function<void(const Stripe&, int share)>;
  using AbsenceListener = std::function<bool(const Stripe&, int share)>;

  ShareReader(const StoreOptions& options, std::uint64_t cell_bytes, std::uint64_t codec_bytes);

  void on_damage(DamageListener listener) { on_damage_ = std::move(listener); }
  void on_absence(AbsenceListener listener) { on_absence_ = std::move(listener); }
  void read(const Stripe& stripe, std::uint64_t offset, MutableByteView out, IoClass io_class);
  // Makes reads fail soon, so that nobody has to wait for a hung one.
  void close() { closing_ = true; }

 private:
  class Trial;

  void read_once(const Stripe& stripe, std::uint64_t offset, MutableByteView out, IoClass io_class,
                 RangeRead::Listener& listener);
  void read_other_versions(const Stripe& stripe, std::uint64_t offset, MutableByteView out,
                           IoClass io_class);
  bool is_closing() const override { return closing_; }
  void found_damage(const Stripe& stripe, int share, const std::string& problem) override;
  bool found_absent(const Stripe& stripe, int share) override {
    return on_absence_ && on_absence_(stripe, share);
  }
  void found_key_cells(const Stripe& stripe, Cells cells) override;
  void probe_if_due(const Stripe& stripe, const Source& source, Range cell);

  const StoreOptions& options_;
  const std::uint64_t cell_bytes_;
  MemoryGate gate_;
  MemoryGate read_ahead_gate_;  // a narrower one before it, which leaves room for other reads
  CodecCache codecs_;
  DamageListener on_damage_;
  AbsenceListener on_absence_;
  std::atomic<bool> closing_ = false;

  Mutex choosing_;  // held by the one read that tries other versions
  Mutex mutex_;
  std::map<const Member*, Instant> next_probe_ GUARDED_BY(mutex_);
  std::set<std::pair<StripeId, int>> logged_damage_ GUARDED_BY(mutex_);
};

}  // namespace strewfs
