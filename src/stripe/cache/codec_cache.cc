#include "stripe/cache/codec_cache.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kEntryBytes = 512;

// Its contexts and tables, a row of scratch, and the layout.
std::uint64_t estimate_reader_bytes(const Stripe& stripe) {
  return (4 * kKiB) + row_capacity(stripe.coding) + (stripe.row_sizes.size() * 16);
}

}  // namespace

CodecCache::Entry& CodecCache::touch(const Stripe& stripe) {
  const auto [slot, is_new] = by_id_.try_emplace(stripe.id);
  if (is_new) {
    slot->second = entries_.insert(entries_.begin(), {stripe.id, estimate_reader_bytes(stripe)});
    used_bytes_ += kEntryBytes;
  } else {
    entries_.splice(entries_.begin(), entries_, slot->second);
  }
  while (used_bytes_ > limit_bytes_ && entries_.size() > 1) {
    const Entry& oldest = entries_.back();
    used_bytes_ -= kEntryBytes + oldest.table_bytes + (oldest.idle.size() * oldest.reader_bytes);
    by_id_.erase(oldest.id);
    entries_.pop_back();
  }
  return entries_.front();
}

std::unique_ptr<StripeReader> CodecCache::take(const Stripe& stripe) {
  std::unique_ptr<StripeReader> reader;
  std::vector<Secret> key_cells;
  if (const Lock lock(mutex_); by_id_.contains(stripe.id)) {
    Entry& entry = touch(stripe);
    if (!entry.idle.empty()) {
      reader = std::move(entry.idle.back());
      entry.idle.pop_back();
      used_bytes_ -= entry.reader_bytes;
    }
    if (!reader || reader->needs_key_cells()) key_cells = entry.key_cells;
  }

  if (!reader) reader = std::make_unique<StripeReader>(options_, stripe);
  if (!key_cells.empty()) {
    std::vector<ByteView> cells;
    for (const Secret& cell : key_cells) cells.push_back(as_bytes(cell.reveal()));
    reader->codec.rows().decode_key(cells);
    reader->has_key = true;
  }
  if (reader->layout.table().size > 0) reader->tables = tables_of(stripe, reader->layout);
  return reader;
}

ShareTables CodecCache::tables_of(const Stripe& stripe, const ShareLayout& layout) {
  const Lock lock(mutex_);
  Entry& entry = touch(stripe);
  while (entry.tables.size() < stripe.shares.size()) {
    entry.tables.push_back(std::make_shared<ShareTable>(stripe, layout));
    entry.table_bytes += sizeof(ShareTable) + layout.table().size;
    used_bytes_ += sizeof(ShareTable) + layout.table().size;
  }
  return entry.tables;
}

void CodecCache::give_back(const Stripe& stripe, std::unique_ptr<StripeReader> reader) {
  constexpr std::size_t kMostIdle = 2;
  reader->tables.clear();  // only an entry's own are counted
  const Lock lock(mutex_);
  Entry& entry = touch(stripe);
  if (entry.idle.size() == kMostIdle) return;
  entry.idle.push_back(std::move(reader));
  used_bytes_ += entry.reader_bytes;
}

void CodecCache::remember_key_cells(const Stripe& stripe, Cells cells) {
  const Lock lock(mutex_);
  Entry& entry = touch(stripe);
  entry.key_cells.clear();
  for (const ByteView cell : cells) entry.key_cells.emplace_back(std::string(as_text(cell)));
}

}  // namespace strewfs
