#pragma once

#include <memory>
#include <optional>

#include "base/error.h"
#include "store/pending_stripe.h"
#include "store/store_options.h"

namespace strewfs {

// Encodes stripes and stores their shares, on worker threads. A stripe that cannot be stored is
// kept and tried again. Thread-safe; only `admit` and `wait_until_stored` block.
class Uploader {
 public:
  explicit Uploader(const StoreOptions& options);
  ~Uploader();

  // Names the shares of stripes that are encoded from now on.
  void set_epoch(Epoch epoch);

  // Back-pressure: returns once `size_bytes` more may be written under `spec`. Throws kFull or
  // kUnavailable if they could not be stored. Call it before taking any lock.
  void admit(const StripeSpec& spec, std::uint64_t size_bytes);

  // It may hold less than `spec.stripe_size`, if memory is short; never less than
  // `at_least_bytes`.
  std::shared_ptr<PendingStripe> open(const StripeSpec& spec, std::uint64_t at_least_bytes = 0);
  // Starts storing it. It must not be empty.
  void seal(const std::shared_ptr<PendingStripe>& stripe);
  // Gives up a stripe that nothing refers to, open or sealed.
  void discard(const std::shared_ptr<PendingStripe>& stripe);

  // Tries again those that failed before. Throws kFull or kUnavailable if one fails now.
  void wait_until_stored(const PendingStripes& stripes);
  // Starts another try of every stripe that failed.
  void retry();

  // Written bytes that are not stored yet.
  std::uint64_t pending_bytes() const;
  // Why some stripe is not stored, while that is so.
  std::optional<Error> failure() const;
};

}  // namespace strewfs
