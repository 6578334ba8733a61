#pragma once

#include <memory>
#include <vector>

#include "base/buffer.h"
#include "jobs/metadata.h"
#include "jobs/stripe_store.h"

namespace strewfs {

// The stored bytes of some extents, fetched in as few requests as make sense.
class ExtentBatch {
 public:
  ExtentBatch(Metadata& metadata, StripeStore& stripes, const std::vector<Extent>& extents);

  // Of the extent at `index`. Empty if they are lost, or if their stripe is not listed yet.
  ByteView bytes(std::size_t index) const { return bytes_[index]; }

 private:
  // Neighbours in one stripe, with the dead bytes between them.
  struct Span {
    StripeNumber number{};
    Range range;
    std::vector<std::size_t> extents;
    std::shared_ptr<const Stripe> stripe;
    Buffer buffer;
  };

  void plan(const std::vector<Extent>& extents);
  void fetch(Fetcher& fetcher, const std::vector<Extent>& extents, Span& span);

  std::vector<Span> spans_;
  std::vector<ByteView> bytes_;
};

}  // namespace strewfs
