#include "pack/compression.h"

#include <zstd.h>

#include "base/error.h"

namespace strewfs {
namespace {

constexpr int kLevel = 3;
constexpr std::uint64_t kMaxBlockBytes = 16 * kMiB;

}  // namespace

Compressor::Compressor() : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!context_) throw std::bad_alloc();
}

std::optional<ByteView> Compressor::compress(ByteView block) {
  // A compressed block is always read whole, which a saving of less than this would not repay.
  const std::size_t most_bytes = block.size() - block.size() / 16;
  if (output_.size() < most_bytes) output_ = Buffer(most_bytes);
  const std::size_t size = ZSTD_compressCCtx(context_.get(), output_.data(), most_bytes,
                                             block.data(), block.size(), kLevel);
  if (ZSTD_isError(size) != 0 || size == block.size()) return std::nullopt;
  return output_.view().first(size);
}

bool read_extent(const Extent& extent, MutableByteView out,
                 const std::function<bool(MutableByteView)>& read_stored) {
  require(out.size() == extent.size);
  if (!extent.is_compressed()) return read_stored(out);
  const Buffer stored(extent.block_size);
  if (!read_stored(stored.view())) return false;

  const auto size = ZSTD_getFrameContentSize(stored.data(), stored.size());
  if (size > kMaxBlockBytes || size < extent.skip + extent.size) {
    fail(Fault::kCorrupt, "a compressed block does not hold what its extent says");
  }
  const Buffer block(size == out.size() ? 0 : size);
  const MutableByteView whole = size == out.size() ? out : block.view();
  if (ZSTD_decompress(whole.data(), whole.size(), stored.data(), stored.size()) != size) {
    fail(Fault::kCorrupt, "a compressed block is malformed");
  }
  if (size != out.size()) copy_bytes(whole.subspan(extent.skip, out.size()), out);
  return true;
}

}  // namespace strewfs
