// The catalog's extents, stripes and chunks.

#include "base/wire.h"
#include "meta/catalog.h"
#include "meta/database.h"

namespace strewfs {
namespace {

std::string extent_key(InodeId id, std::uint64_t offset) {
  return make_key(Table::kExtent, id, offset);
}

bool continues(const Extent& before, const Extent& after) {
  return !before.is_compressed() && !after.is_compressed() &&
         before.range().end() == after.offset && before.stripe == after.stripe &&
         before.stripe_offset + before.size == after.stripe_offset;
}

}  // namespace

void Catalog::put_extent(const Extent& extent, KeyIs key_is) {
  change(extent_key(extent.inode, extent.offset), to_wire(extent), key_is);
}

std::uint64_t Catalog::cut_out(const std::vector<Extent>& extents, Range range) {
  std::uint64_t removed_bytes = 0;
  for (const Extent& extent : extents) {
    const std::uint64_t overlap = extent.range().intersect(range).size;
    if (overlap == 0) continue;
    removed_bytes += overlap;
    if (extent.offset < range.offset) {
      put_extent(extent.clip({0, range.offset}));
    } else {
      change(extent_key(extent.inode, extent.offset), std::nullopt);
    }
    if (extent.range().end() > range.end()) {
      put_extent(extent.clip({range.end(), extent.size}), KeyIs::kNew);
    }
  }
  if (removed_bytes > 0) changed_counters().mapped_bytes -= removed_bytes;
  return removed_bytes;
}

std::uint64_t Catalog::unmap(InodeId id, Range range) {
  return cut_out(extents(id, range), range);
}

std::uint64_t Catalog::map(const Extent& extent) {
  const std::uint64_t reach_back = extent.offset > 0 ? 1 : 0;
  const std::vector<Extent> near =
      extents(extent.inode, {extent.offset - reach_back, extent.size + reach_back});
  const std::uint64_t removed_bytes = cut_out(near, extent.range());
  if (!near.empty() && continues(near.front(), extent)) {
    Extent joined = near.front();
    joined.size += extent.size;
    put_extent(joined);
  } else {
    put_extent(extent, KeyIs::kNew);
  }
  changed_counters().mapped_bytes += extent.size;
  return removed_bytes;
}

void Catalog::move_extents(InodeId from, InodeId to) {
  for (Extent extent : extents(from, {0, UINT64_MAX})) {
    change(extent_key(from, extent.offset), std::nullopt);
    extent.inode = to;
    put_extent(extent);
  }
}

std::vector<Extent> Catalog::extents_in(StripeNumber stripe, std::size_t limit,
                                        const Extent& after) const {
  const std::string alias = make_key(Table::kExtent, stripe);
  std::vector<Extent> extents;
  for (const Record& record :
       database_->with_target(alias, extent_key(after.inode, after.offset), limit)) {
    extents.push_back(to_extent(record));
  }
  return extents;
}

void Catalog::put_stripe(StripeNumber number, const StripeRecord& record) {
  if (stripe_bytes_) {
    const std::optional<StripeRecord> old = stripe(number);
    *stripe_bytes_ += record.stripe.size_bytes - (old ? old->stripe.size_bytes : 0);
  }
  change(make_key(Table::kStripe, number), to_wire(record));
}

bool Catalog::is_stripe_in_use(StripeNumber number) const {
  return branch_.rests_on(number) || !extents_in(number, 1).empty();
}

void Catalog::erase_stripe(StripeNumber number) {
  const std::optional<StripeRecord> old = stripe(number);
  if (old && stripe_bytes_) *stripe_bytes_ -= old->stripe.size_bytes;
  change(make_key(Table::kStripe, number), std::nullopt);
  erase_chunks_in(number);
}

void Catalog::put_chunk(ByteView fingerprint, const Extent& place) {
  change(make_key(Table::kChunk, as_text(fingerprint)), to_wire(place));
}

std::vector<std::pair<Bytes, Extent>> Catalog::erase_chunks_in(StripeNumber stripe) {
  const std::string alias = make_key(Table::kChunk, stripe);
  std::vector<std::pair<Bytes, Extent>> chunks;
  for (const Record& record : database_->with_target(alias, "", kAll)) {
    const ByteView fingerprint = as_bytes(key_name(record.key, 0));
    chunks.emplace_back(Bytes(fingerprint.begin(), fingerprint.end()),
                        from_wire<Extent>(record.content()));
    change(record.key, std::nullopt);
  }
  return chunks;
}

std::uint64_t Catalog::stripe_bytes() const {
  if (!stripe_bytes_) stripe_bytes_ = CatalogView::stripe_bytes();
  return *stripe_bytes_;
}

}  // namespace strewfs
