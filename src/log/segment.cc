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
// A body is one of zstd's skippable frames: this, its size in four little-endian bytes, and itself.
constexpr std::string_view kBodyMagic = "\x50\x2a\x4d\x18";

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

std::size_t first_frame_size(std::string_view bytes) {
  return checked(ZSTD_findFrameCompressedSize(bytes.data(), bytes.size()));
}

}  // namespace

std::string compress_segment(const Segment& segment) {
  const std::string plain =
      to_wire(segment.commit, segment.part_digests, std::string_view(), segment.index,
              to_columns(segment.records), segment.part_salts, segment.record_bytes);
  require(std::max(plain.size(), segment.records.size()) <= kMaxSegmentBytes);
  std::string frame(ZSTD_compressBound(plain.size()), '\0');
  frame.resize(checked(
      ZSTD_compress(frame.data(), frame.size(), plain.data(), plain.size(), kCompressionLevel)));
  return frame;
}

Segment decompress_segment(std::string_view bytes) {
  const std::size_t frame_size = first_frame_size(bytes);
  const auto plain_size = ZSTD_getFrameContentSize(bytes.data(), frame_size);
  if (plain_size > kMaxSegmentBytes) fail(Fault::kCorrupt, "a commit is larger than any we write");
  std::string plain(plain_size, '\0');
  checked(ZSTD_decompress(plain.data(), plain.size(), bytes.data(), frame_size));
  Segment segment;
  WireReader wire(plain);
  wire(segment.commit, segment.part_digests, segment.records);
  if (wire.has_more()) wire(segment.index);
  if (wire.has_more()) {
    std::vector<std::string> columns;
    wire(columns);
    segment.records = from_columns(columns);
  }
  if (wire.has_more()) wire(segment.part_salts, segment.record_bytes);
  return segment;
}

std::string pack_segment(const Segment& root, std::string_view body) {
  std::string packed;
  if (!body.empty()) {
    packed = kBodyMagic;
    for (int shift = 0; shift < 32; shift += 8) packed += static_cast<char>(body.size() >> shift);
    packed += body;
  }
  packed += compress_segment(root);
  packed.resize(padded_size(packed.size()), '\0');
  return packed;
}

Segment unpack_segment(std::string_view packed) {
  return decompress_segment(bytes_at(packed, find_root(packed)));
}

Slice find_root(std::string_view packed) {
  const std::size_t offset = packed.starts_with(kBodyMagic) ? first_frame_size(packed) : 0;
  return {static_cast<std::uint32_t>(offset),
          static_cast<std::uint32_t>(first_frame_size(packed.substr(offset)))};
}

std::string_view bytes_at(std::string_view packed, const Slice& slice) {
  if (slice.end() > packed.size()) fail(Fault::kCorrupt, "an index points beyond its part");
  return packed.substr(slice.offset, slice.size);
}

}  // namespace strewfs
