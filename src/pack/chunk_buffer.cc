#include "pack/chunk_buffer.h"

#include <algorithm>
#include <utility>

#include "base/wire.h"
#include "crypto/hash.h"
#include "pack/packer.h"

namespace strewfs {
namespace {

// Emptying the stage holds the catalog's lock, so it is kept small.
constexpr std::uint64_t kFreshBytes = 2 * kMiB;
// Without dedup, blocks start at multiples of this in the file.
constexpr std::uint64_t kBlockBytes = 64 * kKiB;
// So many files can be written side by side before their chunks are cut short.
constexpr std::size_t kMaxGrowingFiles = 16;

}  // namespace

Stage::Stage(Policy policy, Packer& packer, Catalog& catalog, Uploader& uploader,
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

const PendingStripe* Stage::find(StripeNumber number) const {
  return number == number_ ? bytes_.get() : nullptr;
}

Extent Stage::append(InodeId file, std::uint64_t offset, ByteView bytes) {
  std::erase(growing_, file);
  growing_.push_back(file);
  if (growing_.size() > kMaxGrowingFiles) growing_.erase(growing_.begin());
  if (!bytes_ || bytes_->room_bytes() < bytes.size()) {
    refine(std::max(kFreshBytes, bytes.size()));
    growing_ = {file};
  }
  return stage({file, offset, bytes});
}

void Stage::flush() {
  growing_.clear();
  refine(0);
}

Extent Stage::stage(const Run& run) {
  return {run.file, run.offset, run.bytes.size(), number_, bytes_->append(run.bytes)};
}

// Stores all whole chunks, and starts a new stage with what may yet grow into one.
void Stage::refine(std::uint64_t room_wanted) {
  const Buffer buffer(bytes_ ? bytes_->size_bytes() : 0);
  const std::vector<Run> runs = gather(buffer);
  std::vector<Run> unfinished;
  std::uint64_t capacity = room_wanted;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    const bool is_last_of_file = i + 1 == runs.size() || runs[i + 1].file != runs[i].file;
    const Run rest =
        store_chunks(runs[i], is_last_of_file && std::ranges::count(growing_, runs[i].file) > 0);
    if (!rest.bytes.empty()) unfinished.push_back(rest);
    capacity += rest.bytes.size();
  }

  if (bytes_) uploader_.discard(std::exchange(bytes_, nullptr));
  if (capacity == 0) return;
  StripeSpec spec = policy_.stripe_spec();
  spec.stripe_size = capacity;
  bytes_ = uploader_.open(spec, capacity);
  number_ = packer_.draw_number();
  for (const Run& run : unfinished) catalog_.map(stage(run));
}

// What is still live, in file order. Extents are never shared here, so it fits in `buffer`.
std::vector<Stage::Run> Stage::gather(const Buffer& buffer) {
  std::vector<Run> runs;
  if (!bytes_) return runs;
  MutableByteView room = buffer.view();
  for (const Extent& extent : catalog_.extents_in(number_)) {
    require(extent.size <= room.size() &&
            bytes_->read(extent.stripe_offset, room.first(extent.size)));
    if (runs.empty() || runs.back().file != extent.inode ||
        runs.back().offset + runs.back().bytes.size() != extent.offset) {
      runs.push_back({extent.inode, extent.offset, room.first(0)});
    }
    ByteView& bytes = runs.back().bytes;
    bytes = {bytes.data(), bytes.size() + extent.size};
    room = room.subspan(extent.size);
  }
  return runs;
}

// Returns what is left for later.
Stage::Run Stage::store_chunks(Run run, bool may_grow) {
  while (!run.bytes.empty()) {
    const std::optional<std::size_t> whole = first_chunk(run);
    if (!whole && may_grow) break;
    const std::size_t size = whole.value_or(run.bytes.size());
    Extent extent = store(run.bytes.first(size));
    extent.inode = run.file;
    extent.offset = run.offset;
    catalog_.map(extent);
    run = {run.file, run.offset + size, run.bytes.subspan(size)};
  }
  return run;
}

std::optional<std::size_t> Stage::first_chunk(const Run& run) const {
  if (chunker_) return chunker_->first_chunk(run.bytes);
  const std::size_t size = kBlockBytes - run.offset % kBlockBytes;
  return size <= run.bytes.size() ? std::optional(size) : std::nullopt;
}

Extent Stage::store(ByteView chunk) {
  if (!chunker_) return store_new(chunk);
  // Under caont-rs the plain hash opens the chunk, so the index holds only a MAC of it.
  Digest hash = sha256(chunk);
  const Digest fingerprint = hmac_sha256(fingerprint_key_.view(), hash);
  wipe(hash);
  if (const std::optional<Extent> known = catalog_.chunk(fingerprint)) return *known;
  const Extent place = store_new(chunk);
  catalog_.put_chunk(fingerprint, place);
  return place;
}

Extent Stage::store_new(ByteView chunk) {
  const std::optional<ByteView> block = compressor_ ? compressor_->compress(chunk) : std::nullopt;
  Extent place = packer_.append_whole(policy_, block.value_or(chunk));
  place.size = chunk.size();
  place.block_size = block ? block->size() : 0;
  return place;
}

}  // namespace strewfs
