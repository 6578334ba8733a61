#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "base/buffer.h"
#include "base/mutex.h"
#include "stripe/format/stripe.h"

namespace strewfs {

// Written bytes on their way to the backends: open, then sealed, then stored. One thread at a time
// appends; everything else is thread-safe.
class PendingStripe {
 public:
  // Uploader::open makes them.
  PendingStripe(StripeSpec spec, std::uint64_t capacity_bytes);

  const StripeSpec& spec() const { return spec_; }
  std::uint64_t size_bytes() const { return size_bytes_; }
  std::uint64_t room_bytes() const { return capacity_bytes_ - size_bytes_; }

  // Returns where the bytes went. They must fit, and the stripe must be open. Under a convergent
  // scheme they make one row, so append whole chunks.
  std::uint64_t append(ByteView bytes);

  // Empty unless rows vary in length. The stripe must be sealed.
  const std::vector<std::uint32_t>& row_sizes() const { return row_sizes_; }

  // False once the stripe is stored and its bytes are let go: then fetch it.
  [[nodiscard]] bool read(std::uint64_t offset, MutableByteView out) const;
  // Null once it is stored. Only the first `size_bytes` mean anything.
  std::shared_ptr<const Buffer> bytes() const;
  std::optional<Stripe> stored() const;

 private:
  friend class Uploader;

  void seal();
  void set_stored(Stripe stripe);

  const StripeSpec spec_;
  const std::uint64_t capacity_bytes_;
  std::atomic<std::uint64_t> size_bytes_ = 0;
  std::atomic<bool> sealed_ = false;
  std::vector<std::uint32_t> row_sizes_;

  mutable Mutex mutex_;
  // Shared, so that nobody copies under the lock.
  std::shared_ptr<const Buffer> bytes_ GUARDED_BY(mutex_);
  std::optional<Stripe> stored_ GUARDED_BY(mutex_);
};

using PendingStripes = std::vector<std::shared_ptr<PendingStripe>>;

}  // namespace strewfs
