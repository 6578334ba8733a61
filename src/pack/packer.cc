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
Packer::Packer(CatalogStore& catalog, Uploader& uploader, Random& random, const Key& dedup_key,
               bool holds_back)
    : catalog_(catalog),
      uploader_(uploader),
      dedup_key_(dedup_key),
      holds_back_(holds_back),
      next_number_(random.draw<std::uint64_t>() >> 2) {}

void Packer::adopt(UnlistedStripe stripe) {
  unlisted_.emplace(stripe.number, std::move(stripe));
}

Admission Packer::admit(const Policy& policy, std::uint64_t size_bytes) {
  return uploader_.admit(policy.stripe_spec(), size_bytes);
}

std::vector<Extent> Packer::append(const Policy& policy, InodeId file, std::uint64_t offset,
                                   ByteView bytes) {
  if (policy.dedup() || policy.compression)
    return {chunk_buffer_for(policy).append(file, offset, bytes)};
  OpenEnd& end = ends_[policy.name];
  if (end.span.file != file || end.span.range.end() != offset) end.span = {file, {offset, 0}};
  end.span.range.size += bytes.size();
  // In plain text, a byte that no file uses must mean that there is something to get rid of.
  const std::uint64_t alignment =
      policy.is_plain_text() ? 1 : alignment_for({offset, bytes.size()}, end.span.range);

  std::vector<Extent> extents;
  while (!bytes.empty()) {
    if (end.open == nullptr) end.open = &open_stripe(policy);
    PendingStripe& stripe = *end.open->pending;
    const std::uint64_t gap = (offset - stripe.size_bytes()) % alignment;
    if (gap > 0 && gap < stripe.room_bytes()) stripe.append(ByteView(kPadding).first(gap));
    const ByteView part = bytes.first(std::min<std::uint64_t>(bytes.size(), stripe.room_bytes()));
    extents.push_back({file, offset, part.size(), end.open->number, stripe.append(part)});
    if (PackListener* listener = listener_of(file)) listener->take(extents.back(), part);
    offset += part.size();
    bytes = bytes.subspan(part.size());
    if (stripe.room_bytes() == 0) seal(end);
  }
  return extents;
}

PackListener* Packer::listener_of(InodeId file) {
  return listener_ != nullptr && listener_->wants(catalog_.current(), file) ? listener_ : nullptr;
}

ChunkBuffer& Packer::chunk_buffer_for(const Policy& policy) {
  return chunk_buffers_.try_emplace(policy.name, policy, *this, catalog_, uploader_, dedup_key_)
      .first->second;
}

void Packer::flush_chunk_buffer(const Policy& policy) {
  if (const auto found = chunk_buffers_.find(policy.name); found != chunk_buffers_.end())
    found->second.flush();
}

void Packer::flush_chunk_buffers() {
  for (auto& [policy, chunk_buffer] : chunk_buffers_) chunk_buffer.flush();
}

void Packer::note_closed(InodeId file) {
  for (auto& [policy, chunk_buffer] : chunk_buffers_) chunk_buffer.note_closed(file);
}

Extent Packer::append_whole(const Policy& policy, ByteView bytes) {
  OpenEnd& end = ends_[policy.name];
  if (end.open != nullptr && end.open->pending->room_bytes() < bytes.size()) seal(end);
  if (end.open == nullptr) end.open = &open_stripe(policy, bytes.size());
  const Extent place{.size = bytes.size(),
                     .stripe = end.open->number,
                     .stripe_offset = end.open->pending->append(bytes)};
  if (end.open->pending->room_bytes() == 0) seal(end);
  return place;
}

UnlistedStripe& Packer::open_stripe(const Policy& policy, std::uint64_t at_least_bytes) {
  const StripeNumber number = draw_number();
  UnlistedStripe stripe{number, policy.name, uploader_.open(policy.stripe_spec(), at_least_bytes)};
  require(stripe.pending->room_bytes() > 0);
  return unlisted_.emplace(number, std::move(stripe)).first->second;
}

void Packer::seal(OpenEnd& end) {
  const std::shared_ptr<PendingStripe> stripe = std::exchange(end.open, nullptr)->pending;
  has_sealed_ = true;
  holds_back_ ? uploader_.hold_back(stripe) : uploader_.seal(stripe);
}

void Packer::start_afresh() {
  flush_chunk_buffers();
  chunk_buffers_.clear();
  for (auto& [policy, end] : ends_) {
    if (end.open != nullptr) seal(end);
  }
}

void Packer::seal_all() {
  flush_chunk_buffers();
  for (auto& [number, stripe] : unlisted_) {
    if (stripe.is_dead || !catalog_.current().extents_in(number, 1).empty()) continue;
    stripe.is_dead = true;
    catalog_.current().erase_chunks_in(number);
  }
  for (auto& [policy, end] : ends_) {
    if (end.open != nullptr && !end.open->is_dead) seal(end);
  }
  ends_.clear();
  discard_if([](const UnlistedStripe& stripe) {
    return stripe.is_dead && stripe.cut_entry == UnlistedStripe::kNotYet;
  });
}

void Packer::discard_if(const std::function<bool(const UnlistedStripe&)>& is_spare) {
  std::erase_if(unlisted_, [&](const auto& unlisted) {
    if (!is_spare(unlisted.second)) return false;
    uploader_.discard(unlisted.second.pending);
    return true;
  });
}

void Packer::note_cut(std::uint64_t entry) {
  for (auto& [number, stripe] : unlisted_) {
    stripe.cut_entry = std::min(stripe.cut_entry, entry);
    if (stripe.is_dead) stripe.dead_entry = std::min(stripe.dead_entry, entry);
  }
}

std::vector<UnlistedStripe> Packer::needed_at(std::uint64_t entry) {
  discard_if([&](const UnlistedStripe& stripe) { return stripe.dead_entry <= entry; });
  std::vector<UnlistedStripe> needed;
  for (const auto& [number, stripe] : unlisted_) {
    if (stripe.cut_entry <= entry) needed.push_back(stripe);
  }
  return needed;
}

bool Packer::has_died_unseen(std::uint64_t entry) const {
  return std::ranges::any_of(unlisted_, [&](const auto& unlisted) {
    const auto& [number, stripe] = unlisted;
    return stripe.cut_entry <= entry && !stripe.is_dead &&
           catalog_.current().extents_in(number, 1).empty();
  });
}

std::uint64_t Packer::last_death_of_needed(std::uint64_t entry) const {
  std::uint64_t last = entry;
  for (const auto& [number, stripe] : unlisted_) {
    if (stripe.cut_entry <= entry && stripe.is_dead) last = std::max(last, stripe.dead_entry);
  }
  return last;
}

void Packer::seal_open() {
  for (auto& [policy, end] : ends_) {
    if (end.open != nullptr) seal(end);
  }
  ends_.clear();
}

std::vector<UnlistedStripe> Packer::take_sealed() {
  std::vector<UnlistedStripe> sealed;
  for (auto& [number, stripe] : unlisted_) {
    const auto end = ends_.find(stripe.policy);
    if (end == ends_.end() || end->second.open != &stripe) sealed.push_back(stripe);
  }
  for (const UnlistedStripe& stripe : sealed) unlisted_.erase(stripe.number);
  return sealed;
}

void Packer::discard_all() {
  ends_.clear();
  discard_if([](const UnlistedStripe&) { return true; });
}

// No extent need refer to a listed stripe, so its record never waits for the user's changes.
void Packer::list(const UnlistedStripe& stripe) {
  if (!unlisted_.contains(stripe.number)) return;
  const std::optional<Stripe> stored = stripe.pending->stored();
  require(stored.has_value());  // a commit names only stored stripes
  const Catalog::JobScope ahead_of_user(catalog_.current());
  catalog_.current().put_stripe(stripe.number,
                                {*stored, stripe.policy, stripe.pending->spec().coding});
  if (stripe.pending->journaled_bytes() < stored->size_bytes) {
    last_reference_ = catalog_.current().branch().last_entry() + 1;
  }
  unlisted_.erase(stripe.number);
}

std::map<StripeNumber, Stripe> Packer::stored_stripes() const {
  std::map<StripeNumber, Stripe> stripes;
  for (const auto& [number, stripe] : unlisted_) {
    if (auto stored = stripe.pending->stored()) stripes.emplace(number, std::move(*stored));
  }
  return stripes;
}

// The two have the same beginning, so the longer serves both.
void Packer::drop_listed() {
  discard_if([&](const UnlistedStripe& stripe) {
    const std::optional<StripeRecord> twin = catalog_.current().stripe(stripe.number);
    return twin && !twin->stripe.is_gone() && stripe.pending->is_sealed() &&
           twin->stripe.size_bytes >= stripe.pending->size_bytes();
  });
}

void Packer::renew_held_back(const std::function<UnlistedStripe(const UnlistedStripe&)>& renew) {
  for (auto& [number, stripe] : unlisted_) {
    if (stripe.pending->is_held_back() && stripe.pending->kept()) {
      stripe.pending = renew(stripe).pending;
      ++renewals_;
    }
  }
}

std::vector<TailStripe> Packer::tail() {
  has_sealed_ = false;
  std::vector<TailStripe> stripes;
  const auto add = [&](const UnlistedStripe& unlisted) {
    const PendingStripe& pending = *unlisted.pending;
    const std::uint64_t start = pending.journaled_bytes();
    TailStripe stripe{unlisted, pending.bytes(), {start, pending.size_bytes() - start}};
    stripe.is_sealed = pending.is_sealed();
    const bool is_done = stripe.is_sealed && !(stripe.bytes && pending.is_held_back());
    if (stripe.fresh.size == 0 && is_done) return;
    const std::vector<std::uint32_t>& rows = pending.row_sizes();
    auto first = rows.end();
    for (std::uint64_t size = 0; size < stripe.fresh.size && first != rows.begin();)
      size += *--first;
    stripe.fresh_rows.assign(first, rows.end());
    stripes.push_back(std::move(stripe));
  };
  for (const auto& [number, stripe] : unlisted_) add(stripe);
  for (const auto& [policy, chunk_buffer] : chunk_buffers_) {
    if (chunk_buffer.bytes()) add({chunk_buffer.number(), policy, chunk_buffer.bytes()});
  }
  return stripes;
}

// What a chunk buffer holds is written again once it has been cut into chunks.
std::uint64_t Packer::unjournaled_bytes() const {
  const auto lacking = [](const PendingStripe& stripe) {
    return stripe.size_bytes() - stripe.journaled_bytes();
  };
  std::uint64_t sum = 0;
  for (const auto& [policy, end] : ends_)
    sum += end.open != nullptr ? lacking(*end.open->pending) : 0;
  for (const auto& [policy, chunk_buffer] : chunk_buffers_) {
    if (const auto& bytes = chunk_buffer.bytes()) sum += lacking(*bytes) + bytes->size_bytes();
  }
  return sum;
}

std::uint64_t Packer::uncut_bytes() const {
  std::uint64_t sum = 0;
  for (const auto& [number, stripe] : unlisted_) {
    if (stripe.cut_entry == UnlistedStripe::kNotYet) sum += stripe.pending->size_bytes();
  }
  return sum;
}

std::uint64_t Packer::held_back_bytes() const {
  std::uint64_t sum = 0;
  for (const auto& [number, stripe] : unlisted_) {
    if (stripe.pending->is_held_back() && !stripe.is_dead) sum += stripe.pending->size_bytes();
  }
  return sum;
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
