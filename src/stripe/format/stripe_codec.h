#pragma once

#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "coding/schemes/row_codec.h"
#include "crypto/gcm.h"
#include "stripe/format/share_layout.h"
#include "stripe/store_options.h"

namespace strewfs {

// One stripe's keys at work: its rows' codec and its cells' tags. Not thread-safe.
class StripeCodec {
 public:
  // Throws if this program cannot read such a stripe.
  StripeCodec(const StoreOptions& options, const Stripe& stripe);

  RowCodec& rows() { return rows_; }

  // `tagged` is a cell, then room for its tag or the tag itself.
  void write_tag(int share, std::int64_t row, MutableByteView tagged);
  [[nodiscard]] bool verify(int share, std::int64_t row, ByteView tagged);

 private:
  Tag tag_of(int share, std::int64_t row, ByteView cell);

  RowCodec rows_;
  Gcm tags_;
};

template <typename Byte>
std::span<Byte> without_tag(std::span<Byte> tagged) {
  return tagged.first(tagged.size() - kTagBytes);
}

// The objects of all its shares. Never call it twice for one id: the id fixes keys and nonces.
// Notes the key's number and the digests of their tables in `stripe`.
std::vector<Buffer> encode_stripe(const StoreOptions& options, Stripe& stripe, ByteView written);

}  // namespace strewfs
