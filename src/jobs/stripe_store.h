#pragma once

#include <string>
#include <utility>

#include "jobs/damage.h"
#include "stripe/cache/pinned_bytes.h"
#include "stripe/read/fetcher.h"
#include "stripe/write/uploader.h"

namespace strewfs {

// The stripes on the backends: the way out, the way in, and what is known to be wrong with them.
// It knows nothing of the catalog, so whoever stores a stripe also lists it. Thread-safe.
class StripeStore {
 public:
  // `damage_path` is where the findings are kept between mounts.
  StripeStore(const StoreOptions& options, const VolumeId& volume, std::string damage_path)
      : options_(options),
        damage_(std::move(damage_path), volume, options.runtime.clock),
        pinned_(options.runtime.random),
        fetcher_(options),
        uploader_(options) {
    fetcher_.on_damage(
        [this](const Stripe& stripe, int share) { damage_.note_read(stripe, share); });
    fetcher_.on_absence([this](const Stripe& stripe, int share) {
      const bool is_late = damage_.note_absent(stripe, share);
      if (is_late) damage_.note_read(stripe, share);
      return is_late;
    });
  }

  const StoreOptions& options() const { return options_; }
  Uploader& uploader() { return uploader_; }
  Fetcher& fetcher() { return fetcher_; }
  PinnedBytes& pinned() { return pinned_; }
  // Every bad share that a read meets is noted here.
  Damage& damage() { return damage_; }

 private:
  const StoreOptions& options_;
  Damage damage_;
  PinnedBytes pinned_;
  Fetcher fetcher_;
  Uploader uploader_;
};

}  // namespace strewfs
