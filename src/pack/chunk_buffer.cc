#include "pack/chunk_buffer.h"

#include <algorithm>
#include <ranges>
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
// Their unfinished chunks may take this part of the memory for uploads, and so may their stubs.
constexpr std::uint64_t kUnfinishedPart = 5;
// A stub is looked up at each commit that lengthens it, so one of many extents is given up.
constexpr std::size_t kMaxStubExtents = 64;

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
  refine(0);
}

Extent ChunkBuffer::keep(const BufferedSpan& span) {
  return {span.file, span.offset, span.bytes.size(), number_, bytes_->append(span.bytes)};
}

// Stores all whole chunks. What may yet grow into one starts a new buffer or, if no room is wanted,
// becomes a stub.
void ChunkBuffer::refine(std::uint64_t room_wanted) {
  std::uint64_t most_bytes = bytes_ ? bytes_->size_bytes() : 0;
  for (const auto& [file, stub] : stubs_) most_bytes += stub.bytes.size();
  const Buffer buffer(bytes_ ? most_bytes : 0);
  const std::vector<BufferedSpan> spans = gather(buffer);
  std::vector<BufferedSpan> unfinished;
  for (std::size_t i = 0; i < spans.size(); ++i) {
    const bool is_last_of_file = i + 1 == spans.size() || spans[i + 1].file != spans[i].file;
    const BufferedSpan rest =
        store_chunks(spans[i], is_last_of_file && std::ranges::count(growing_, spans[i].file) > 0);
    if (rest.stub_bytes < spans[i].stub_bytes) stubs_.erase(rest.file);
    if (!rest.bytes.empty()) unfinished.push_back(rest);
  }
  give_way(unfinished);
  if (room_wanted == 0) {
    for (const BufferedSpan& span : std::exchange(unfinished, {})) store_as_stub(span);
  }
  trim_stubs();
  if (bytes_) uploader_.discard(std::exchange(bytes_, nullptr));
  if (room_wanted == 0) return;

  // The room grows with what is carried over, so that carrying costs a bounded part of the work.
  std::uint64_t carried_bytes = 0;
  for (const BufferedSpan& span : unfinished) carried_bytes += span.bytes.size() - span.stub_bytes;
  StripeSpec spec = policy_.stripe_spec();
  spec.stripe_size = carried_bytes + std::max(room_wanted, carried_bytes / 2);
  bytes_ = uploader_.open(spec, spec.stripe_size);
  number_ = packer_.draw_number();
  for (const BufferedSpan& span : unfinished) {
    catalog_.current().map(keep(span.after(span.stub_bytes)));
  }
}

// What is still live, in file order. Extents are never shared here, so it fits in `buffer`.
std::vector<ChunkBuffer::BufferedSpan> ChunkBuffer::gather(const Buffer& buffer) {
  std::vector<BufferedSpan> spans;
  if (!bytes_) return spans;
  MutableByteView room = buffer.view();
  for (const Extent& extent : catalog_.current().extents_in(number_)) {
    if (spans.empty() || spans.back().file != extent.inode ||
        spans.back().offset + spans.back().bytes.size() != extent.offset) {
      room = room.subspan(spans.emplace_back(begin_span(extent, room)).stub_bytes);
    }
    require(extent.size <= room.size() &&
            bytes_->read(extent.stripe_offset, room.first(extent.size)));
    ByteView& bytes = spans.back().bytes;
    bytes = {bytes.data(), bytes.size() + extent.size};
    room = room.subspan(extent.size);
  }
  return spans;
}

// A span that `first` is to be added to. It has the file's stub, if that still leads up to there.
ChunkBuffer::BufferedSpan ChunkBuffer::begin_span(const Extent& first, MutableByteView room) {
  if (const auto found = stubs_.find(first.inode); found != stubs_.end()) {
    const Stub& stub = found->second;
    const Range range{stub.offset, stub.bytes.size()};
    if (range.end() == first.offset && extents_of(first.inode, range) == stub.extents) {
      copy_bytes(stub.bytes, room);
      return {first.inode, range.offset, room.first(range.size), range.size};
    }
  }
  return {first.inode, first.offset, room.first(0)};
}

// Beyond their part of the memory, the chunks of the files that have rested longest are cut short.
void ChunkBuffer::give_way(std::vector<BufferedSpan>& unfinished) {
  std::ranges::sort(unfinished, std::greater(), [&](const BufferedSpan& span) {
    return std::ranges::find(growing_, span.file) - growing_.begin();
  });
  std::uint64_t size_bytes = 0;
  for (const BufferedSpan& span : unfinished) size_bytes += span.bytes.size();
  while (unfinished.size() > 1 && size_bytes > uploader_.memory_bytes() / kUnfinishedPart) {
    size_bytes -= unfinished.back().bytes.size();
    store_chunks(unfinished.back(), false);
    stubs_.erase(unfinished.back().file);
    unfinished.pop_back();
  }
}

void ChunkBuffer::store_as_stub(const BufferedSpan& span) {
  store_and_map(span.after(span.stub_bytes));
  if (!chunker_) return;
  Stub stub{span.offset, Bytes(span.bytes.begin(), span.bytes.end()),
            extents_of(span.file, {span.offset, span.bytes.size()})};
  stubs_.erase(span.file);
  if (stub.extents.size() < kMaxStubExtents) stubs_.emplace(span.file, std::move(stub));
}

// Keeps the stubs of the files that were written to last, and are still open.
void ChunkBuffer::trim_stubs() {
  std::map<InodeId, Stub> kept;
  std::uint64_t size_bytes = 0;
  for (const InodeId file : std::views::reverse(growing_)) {
    auto stub = stubs_.extract(file);
    if (stub.empty()) continue;
    size_bytes += stub.mapped().bytes.size();
    if (size_bytes > uploader_.memory_bytes() / kUnfinishedPart) break;
    kept.insert(std::move(stub));
  }
  stubs_ = std::move(kept);
}

std::vector<Extent> ChunkBuffer::extents_of(InodeId file, Range range) const {
  std::vector<Extent> extents = catalog_.current().extents(file, range, kMaxStubExtents);
  for (Extent& extent : extents) extent = extent.clip(range);
  return extents;
}

// Returns what is left for later.
ChunkBuffer::BufferedSpan ChunkBuffer::store_chunks(BufferedSpan span, bool may_grow) {
  while (!span.bytes.empty()) {
    const std::optional<std::size_t> whole = first_chunk(span);
    if (!whole && may_grow) break;
    const std::size_t size = whole.value_or(span.bytes.size());
    store_and_map({span.file, span.offset, span.bytes.first(size)});
    span = span.after(size);
  }
  return span;
}

void ChunkBuffer::store_and_map(const BufferedSpan& chunk) {
  Extent extent = store(chunk.bytes);
  extent.inode = chunk.file;
  extent.offset = chunk.offset;
  catalog_.current().map(extent);
  PackListener* listener = packer_.listener_of(chunk.file);
  if (listener == nullptr) return;
  // A known chunk's block is not at hand. Blocks are read whole, so any other of its size serves.
  std::optional<ByteView> stored = chunk.bytes;
  if (extent.is_compressed())
    stored = compressor_ ? compressor_->compress(chunk.bytes) : std::nullopt;
  if (stored && stored->size() == extent.stored().size) listener->take(extent, *stored);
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
