#include "pack/chunk_buffer.h"

#include <algorithm>
#include <utility>

#include "base/wire.h"
#include "crypto/hash.h"
#include "pack/packer.h"

namespace strewfs {
namespace {

// Emptying the buffer holds the catalog's lock, so it is kept small.
constexpr std::uint64_t kFreshBytes = 2 * kMiB;
// Without dedup, blocks start at multiples of this in the file.
constexpr std::uint64_t kBlockBytes = 64 * kKiB;
// So many files can be written side by side before their chunks are cut short.
constexpr std::size_t kMaxGrowingFiles = 256;
// Their unfinished chunks may take this part of the memory for uploads.
constexpr std::uint64_t kUnfinishedPart = 5;

}  // namespace

ChunkBuffer::ChunkBuffer(Policy policy, Packer& packer, CatalogStore& catalog, Uploader& uploader,
                         const Key& dedup_key)
    : policy_(std::move(policy)),
      packer_(packer),
      catalog_(catalog),
      uploader_(uploader),
      // A key for each policy and coding, so that no chunk is shared across them.
      fingerprint_key_(dedup_key.derive("strewfs fingerprints",
                                        as_bytes(to_wire(policy_.name, policy_.coding)))) {
  if (policy_.dedup()) {
    chunker_.emplace(policy_.group.derive("strewfs chunker", dedup_key), policy_.chunk_size);
  }
  if (policy_.compression) compressor_.emplace();
}

const PendingStripe* ChunkBuffer::find(StripeNumber number) const {
  return number == number_ ? bytes_.get() : nullptr;
}

Extent ChunkBuffer::append(InodeId file, std::uint64_t offset, ByteView bytes) {
  std::erase(growing_, file);
  growing_.push_back(file);
  if (growing_.size() > kMaxGrowingFiles) growing_.erase(growing_.begin());
  if (!bytes_ || bytes_->room_bytes() < bytes.size()) refine(std::max(kFreshBytes, bytes.size()));
  return keep({file, offset, bytes});
}

void ChunkBuffer::note_closed(InodeId file) {
  std::erase(growing_, file);
}

void ChunkBuffer::flush() {
  growing_.clear();
  refine(0);
}

Extent ChunkBuffer::keep(const BufferedSpan& span) {
  return {span.file, span.offset, span.bytes.size(), number_, bytes_->append(span.bytes)};
}

// Stores all whole chunks, and starts a new buffer with what may yet grow into one.
void ChunkBuffer::refine(std::uint64_t room_wanted) {
  const Buffer buffer(bytes_ ? bytes_->size_bytes() : 0);
  const std::vector<BufferedSpan> spans = gather(buffer);
  std::vector<BufferedSpan> unfinished;
  std::uint64_t unfinished_bytes = 0;
  for (std::size_t i = 0; i < spans.size(); ++i) {
    const bool is_last_of_file = i + 1 == spans.size() || spans[i + 1].file != spans[i].file;
    const BufferedSpan rest =
        store_chunks(spans[i], is_last_of_file && std::ranges::count(growing_, spans[i].file) > 0);
    if (!rest.bytes.empty()) unfinished.push_back(rest);
    unfinished_bytes += rest.bytes.size();
  }
  // The files that have rested longest give way.
  std::ranges::sort(unfinished, std::greater(), [&](const BufferedSpan& span) {
    return std::ranges::find(growing_, span.file) - growing_.begin();
  });
  while (unfinished.size() > 1 && unfinished_bytes > uploader_.memory_bytes() / kUnfinishedPart) {
    unfinished_bytes -= unfinished.back().bytes.size();
    store_chunks(unfinished.back(), false);
    unfinished.pop_back();
  }
  // The room grows with what is carried over, so that carrying costs a bounded part of the work.
  const std::uint64_t capacity = unfinished_bytes + std::max(room_wanted, unfinished_bytes / 2);

  if (bytes_) uploader_.discard(std::exchange(bytes_, nullptr));
  if (capacity == 0) return;
  StripeSpec spec = policy_.stripe_spec();
  spec.stripe_size = capacity;
  bytes_ = uploader_.open(spec, capacity);
  number_ = packer_.draw_number();
  for (const BufferedSpan& span : unfinished) catalog_.current().map(keep(span));
}

// What is still live, in file order. Extents are never shared here, so it fits in `buffer`.
std::vector<ChunkBuffer::BufferedSpan> ChunkBuffer::gather(const Buffer& buffer) {
  std::vector<BufferedSpan> spans;
  if (!bytes_) return spans;
  MutableByteView room = buffer.view();
  for (const Extent& extent : catalog_.current().extents_in(number_)) {
    require(extent.size <= room.size() &&
            bytes_->read(extent.stripe_offset, room.first(extent.size)));
    if (spans.empty() || spans.back().file != extent.inode ||
        spans.back().offset + spans.back().bytes.size() != extent.offset) {
      spans.push_back({extent.inode, extent.offset, room.first(0)});
    }
    ByteView& bytes = spans.back().bytes;
    bytes = {bytes.data(), bytes.size() + extent.size};
    room = room.subspan(extent.size);
  }
  return spans;
}

// Returns what is left for later.
ChunkBuffer::BufferedSpan ChunkBuffer::store_chunks(BufferedSpan span, bool may_grow) {
  while (!span.bytes.empty()) {
    const std::optional<std::size_t> whole = first_chunk(span);
    if (!whole && may_grow) break;
    const std::size_t size = whole.value_or(span.bytes.size());
    Extent extent = store(span.bytes.first(size));
    extent.inode = span.file;
    extent.offset = span.offset;
    catalog_.current().map(extent);
    span = {span.file, span.offset + size, span.bytes.subspan(size)};
  }
  return span;
}

std::optional<std::size_t> ChunkBuffer::first_chunk(const BufferedSpan& span) const {
  if (chunker_) return chunker_->first_chunk(span.bytes);
  const std::size_t size = kBlockBytes - span.offset % kBlockBytes;
  return size <= span.bytes.size() ? std::optional(size) : std::nullopt;
}

Extent ChunkBuffer::store(ByteView chunk) {
  if (!chunker_) return store_new(chunk);
  // Under caont-rs the plain hash opens the chunk, so the index holds only a MAC of it.
  Digest hash = sha256(chunk);
  const Digest fingerprint = hmac_sha256(fingerprint_key_.view(), hash);
  wipe(hash);
  if (const std::optional<Extent> known = catalog_.current().chunk(fingerprint)) return *known;
  const Extent place = store_new(chunk);
  catalog_.current().put_chunk(fingerprint, place);
  return place;
}

Extent ChunkBuffer::store_new(ByteView chunk) {
  const std::optional<ByteView> block = compressor_ ? compressor_->compress(chunk) : std::nullopt;
  Extent place = packer_.append_whole(policy_, block.value_or(chunk));
  place.size = chunk.size();
  place.block_size = block ? block->size() : 0;
  return place;
}

}  // namespace strewfs
