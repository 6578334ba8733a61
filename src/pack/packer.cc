#include "pack/packer.h"

#include <algorithm>
#include <array>
#include <utility>

namespace strewfs {
namespace {

constexpr std::uint64_t kPageBytes = 4 * kKiB;
// What the kernel asks for when a program reads the first page of a file.
constexpr std::uint64_t kFirstReadBytes = 16 * kKiB;
constexpr std::array<std::uint8_t, kFirstReadBytes> kPadding{};

// The modulus in which file and stripe offsets should agree, so that a page lies in one cell.
// `span` ends with `write`. Small files are packed tightly.
std::uint64_t alignment_for(Range write, Range span) {
  const bool starts_span = write == span;
  if (starts_span && write.size >= 8 * kFirstReadBytes) return kFirstReadBytes;
  const bool replaces_pages =
      write.offset > 0 && write.offset % kPageBytes == 0 && write.size % kPageBytes == 0;
  return span.size >= 16 * kPageBytes || (starts_span && replaces_pages) ? kPageBytes : 1;
}

}  // namespace

// Numbers start at random, since a mount cannot know which ones a crashed mount has used.
Packer::Packer(CatalogStore& catalog, Uploader& uploader, Random& random, const Key& dedup_key)
    : catalog_(catalog),
      uploader_(uploader),
      dedup_key_(dedup_key),
      next_number_(random.draw<std::uint64_t>() >> 2) {}

void Packer::adopt(std::vector<UnlistedStripe> unlisted) {
  for (UnlistedStripe& stripe : unlisted) unlisted_.emplace(stripe.number, std::move(stripe));
}

Admission Packer::admit(const Policy& policy, std::uint64_t size_bytes) {
  return uploader_.admit(policy.stripe_spec(), size_bytes);
}

std::vector<Extent> Packer::append(const Policy& policy, InodeId file, std::uint64_t offset,
                                   ByteView bytes) {
  if (policy.dedup() || policy.compression)
    return {chunk_buffer_for(policy).append(file, offset, bytes)};
  Tail& tail = tails_[policy.name];
  if (tail.span.file != file || tail.span.range.end() != offset) tail.span = {file, {offset, 0}};
  tail.span.range.size += bytes.size();
  const std::uint64_t alignment = alignment_for({offset, bytes.size()}, tail.span.range);

  std::vector<Extent> extents;
  while (!bytes.empty()) {
    if (tail.open == nullptr) tail.open = &open_stripe(policy);
    PendingStripe& stripe = *tail.open->pending;
    const std::uint64_t gap = (offset - stripe.size_bytes()) % alignment;
    if (gap > 0 && gap < stripe.room_bytes()) stripe.append(ByteView(kPadding).first(gap));
    const ByteView part = bytes.first(std::min<std::uint64_t>(bytes.size(), stripe.room_bytes()));
    extents.push_back({file, offset, part.size(), tail.open->number, stripe.append(part)});
    offset += part.size();
    bytes = bytes.subspan(part.size());
    if (stripe.room_bytes() == 0) seal(tail);
  }
  return extents;
}

ChunkBuffer& Packer::chunk_buffer_for(const Policy& policy) {
  return chunk_buffers_.try_emplace(policy.name, policy, *this, catalog_, uploader_, dedup_key_)
      .first->second;
}

void Packer::flush_chunk_buffer(const Policy& policy) {
  if (const auto found = chunk_buffers_.find(policy.name); found != chunk_buffers_.end())
    found->second.flush();
}

void Packer::note_closed(InodeId file) {
  for (auto& [policy, chunk_buffer] : chunk_buffers_) chunk_buffer.note_closed(file);
}

Extent Packer::append_whole(const Policy& policy, ByteView bytes) {
  Tail& tail = tails_[policy.name];
  if (tail.open != nullptr && tail.open->pending->room_bytes() < bytes.size()) seal(tail);
  if (tail.open == nullptr) tail.open = &open_stripe(policy, bytes.size());
  const Extent place{.size = bytes.size(),
                     .stripe = tail.open->number,
                     .stripe_offset = tail.open->pending->append(bytes)};
  if (tail.open->pending->room_bytes() == 0) seal(tail);
  return place;
}

UnlistedStripe& Packer::open_stripe(const Policy& policy, std::uint64_t at_least_bytes) {
  const StripeNumber number = draw_number();
  UnlistedStripe stripe{number, policy.name, uploader_.open(policy.stripe_spec(), at_least_bytes)};
  require(stripe.pending->room_bytes() > 0);
  return unlisted_.emplace(number, std::move(stripe)).first->second;
}

void Packer::seal(Tail& tail) {
  uploader_.seal(std::exchange(tail.open, nullptr)->pending);
}

void Packer::start_afresh() {
  for (auto& [policy, chunk_buffer] : chunk_buffers_) chunk_buffer.flush();
  chunk_buffers_.clear();
  for (auto& [policy, tail] : tails_) {
    if (tail.open != nullptr) seal(tail);
  }
}

std::vector<UnlistedStripe> Packer::seal_all() {
  for (auto& [policy, chunk_buffer] : chunk_buffers_) chunk_buffer.flush();
  std::vector<UnlistedStripe> live;
  std::vector<StripeNumber> dead;
  for (const auto& [number, stripe] : unlisted_) {
    if (catalog_.current().extents_in(number, 1).empty()) {
      dead.push_back(number);
    } else {
      live.push_back(stripe);
    }
  }
  for (auto& [policy, tail] : tails_) {
    if (tail.open != nullptr && !std::ranges::binary_search(dead, tail.open->number)) seal(tail);
  }
  tails_.clear();
  for (const StripeNumber number : dead) {
    uploader_.discard(unlisted_.extract(number).mapped().pending);
    catalog_.current().erase_chunks_in(number);
  }
  return live;
}

void Packer::seal_open() {
  for (auto& [policy, tail] : tails_) {
    if (tail.open != nullptr) seal(tail);
  }
  tails_.clear();
}

std::vector<UnlistedStripe> Packer::take_sealed() {
  std::vector<UnlistedStripe> sealed;
  for (auto& [number, stripe] : unlisted_) {
    const auto tail = tails_.find(stripe.policy);
    if (tail == tails_.end() || tail->second.open != &stripe) sealed.push_back(stripe);
  }
  for (const UnlistedStripe& stripe : sealed) unlisted_.erase(stripe.number);
  return sealed;
}

void Packer::discard_all() {
  tails_.clear();
  for (const auto& [number, stripe] : std::exchange(unlisted_, {}))
    uploader_.discard(stripe.pending);
}

// No extent need refer to a listed stripe, so its record never waits for the user's changes.
void Packer::list(const UnlistedStripe& stripe) {
  if (!unlisted_.contains(stripe.number)) return;
  const std::optional<Stripe> stored = stripe.pending->stored();
  require(stored.has_value());  // a commit names only stored stripes
  const Catalog::JobScope ahead_of_user(catalog_.current());
  catalog_.current().put_stripe(stripe.number,
                                {*stored, stripe.policy, stripe.pending->spec().coding});
  unlisted_.erase(stripe.number);
}

std::vector<UnstoredStripe> Packer::list_stored() {
  for (auto& [policy, chunk_buffer] : chunk_buffers_) chunk_buffer.flush();
  seal_open();
  std::vector<UnstoredStripe> unstored;
  for (const auto& [number, stripe] : std::map(unlisted_)) {
    if (std::shared_ptr<const Buffer> bytes = stripe.pending->bytes()) {
      unstored.push_back({stripe, std::move(bytes)});
    } else {
      list(stripe);
    }
  }
  return unstored;
}

const PendingStripe* Packer::unlisted(StripeNumber number) const {
  const auto found = unlisted_.find(number);
  if (found != unlisted_.end()) return found->second.pending.get();
  for (const auto& [policy, chunk_buffer] : chunk_buffers_) {
    if (const PendingStripe* buffered = chunk_buffer.find(number)) return buffered;
  }
  return nullptr;
}

bool Packer::conforms(StripeNumber number, const Policy& policy) {
  if (const auto found = unlisted_.find(number); found != unlisted_.end()) {
    const UnlistedStripe& stripe = found->second;
    return stripe.policy == policy.name && stripe.pending->spec().coding == policy.coding;
  }
  const std::optional<StripeRecord> record = catalog_.current().stripe(number);
  return record && record->policy == policy.name && record->wanted == policy.coding;
}

}  // namespace strewfs
