#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/buffer.h"
#include "meta/schema.h"

struct ZSTD_CCtx_s;

namespace strewfs {

// Compresses blocks, each by itself. Not thread-safe.
class Compressor {
 public:
  Compressor();

  // Valid until the next call. Nothing if the block does not shrink by enough to pay.
  std::optional<ByteView> compress(ByteView block);

 private:
  std::unique_ptr<ZSTD_CCtx_s, std::size_t (*)(ZSTD_CCtx_s*)> context_;
  Buffer output_;
};

// Fills `out` with an extent's bytes, compressed or not. `read_stored` fills its argument with the
// stripe's bytes at `extent.stored()`, or returns false, which is passed on.
bool read_extent(const Extent& extent, MutableByteView out,
                 const std::function<bool(MutableByteView)>& read_stored);

}  // namespace strewfs
