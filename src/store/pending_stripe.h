#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "store/stripe.h"

namespace strewfs {

// Written bytes on their way to the backends: open, then sealed, then stored. One thread at a time
// appends; everything else is thread-safe.
class PendingStripe {
 public:
  const StripeSpec& spec() const;
  std::uint64_t size_bytes() const;
  std::uint64_t room_bytes() const;

  // Returns where the bytes went. They must fit, and the stripe must be open.
  std::uint64_t append(ByteView bytes);

  // False once the stripe is stored and its bytes are let go: then fetch it.
  [[nodiscard]] bool read(std::uint64_t offset, MutableByteView out) const;
  std::optional<Stripe> stored() const;
};

using PendingStripes = std::vector<std::shared_ptr<PendingStripe>>;

}  // namespace strewfs
