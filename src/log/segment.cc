#include "log/segment.h"

#include <zstd.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/wire.h"
#include "crypto/gcm.h"
#include "log/columns.h"

namespace strewfs {
namespace {

constexpr int kCompressionLevel = 1;
constexpr std::size_t kSmallestStep = 4 * kKiB;

std::size_t padded_size(std::size_t size) {
  const std::size_t stored = size + kEnvelopeOverhead;
  return round_up(stored, std::max(kSmallestStep, std::bit_floor(stored) / 8)) - kEnvelopeOverhead;
}

std::size_t checked(std::size_t zstd_result) {
  if (ZSTD_isError(zstd_result) != 0) {
    fail(Fault::kCorrupt, "zstd failed on a commit: {}", ZSTD_getErrorName(zstd_result));
  }
  return zstd_result;
}

}  // namespace

std::string pack_segment(const Segment& segment) {
  const std::string plain = to_wire(segment.commit, segment.part_digests, std::string_view(),
                                    segment.key_ranges, to_columns(segment.records));
  require(std::max(plain.size(), segment.records.size()) <= kMaxSegmentBytes);
  std::string packed(ZSTD_compressBound(plain.size()), '\0');
  packed.resize(checked(
      ZSTD_compress(packed.data(), packed.size(), plain.data(), plain.size(), kCompressionLevel)));
  packed.resize(padded_size(packed.size()), '\0');
  return packed;
}

Segment unpack_segment(std::string_view bytes) {
  const std::size_t frame_size = checked(ZSTD_findFrameCompressedSize(bytes.data(), bytes.size()));
  const auto plain_size = ZSTD_getFrameContentSize(bytes.data(), frame_size);
  if (plain_size > kMaxSegmentBytes) fail(Fault::kCorrupt, "a commit is larger than any we write");
  std::string plain(plain_size, '\0');
  checked(ZSTD_decompress(plain.data(), plain.size(), bytes.data(), frame_size));
  Segment segment;
  WireReader wire(plain);
  wire(segment.commit, segment.part_digests, segment.records);
  if (wire.has_more()) wire(segment.key_ranges);
  if (wire.has_more()) {
    std::vector<std::string> columns;
    wire(columns);
    segment.records = from_columns(columns);
  }
  return segment;
}

}  // namespace strewfs
