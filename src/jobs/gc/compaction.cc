#include "jobs/gc/compaction.h"

#include <algorithm>

#include "base/wire.h"
#include "jobs/condemned.h"
#include "jobs/extent_relocator.h"
#include "jobs/usage.h"

namespace strewfs {
namespace {

// A window is rewritten once reading it jumps every 64 KiB on average. A lower bar would make a few
// small writes cost megabytes.
constexpr std::uint64_t kWindowBytes = 8 * kMiB;
constexpr int kManyJumps = 128;
constexpr std::uint64_t kLeastFullStripeBytes = 32 * kKiB;

// Compressed blocks move as they are, so a file of their slices would be no more in order.
bool is_movable(const Extent& extent, const Waste& waste) {
  return !extent.is_compressed() && std::ranges::binary_search(waste.unshared, extent.stripe);
}

bool jumps(const Extent& before, const Extent& after) {
  if (before.inode != after.inode || before.range().end() != after.offset) return false;
  if (before.stripe == after.stripe) return before.stored().end() != after.stripe_offset;
  // Small stripes in a row are as orderly as a rewrite would make them.
  const bool is_next_stripe =
      static_cast<std::uint64_t>(after.stripe) == static_cast<std::uint64_t>(before.stripe) + 1;
  return !is_next_stripe || before.size < kLeastFullStripeBytes;
}

}  // namespace

Waste find_waste(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                 double dead_part) {
  Waste waste;
  const Damage::Findings findings = stripes.damage().findings();
  walk_usage(metadata, progress, "looking for dead data",
             [&](const ListedStripe& listed, const Usage& usage) {
               const Stripe& stripe = listed.record.stripe;
               if (usage.is_held) return;
               const WastedStripe wasted{listed.number, usage.live_bytes,
                                         stripe.size_bytes - usage.live_bytes,
                                         bytes_of(objects_of(stripe))};
               if (!usage.is_needed()) return waste.dead.push_back(wasted);
               if (const auto found = findings.find(stripe.id);
                   found != findings.end() && found->second.lost) {
                 return;
               }
               if (!usage.is_shared) waste.unshared.push_back(listed.number);
               if (static_cast<double>(wasted.dead_bytes) >=
                   dead_part * static_cast<double>(stripe.size_bytes)) {
                 waste.sparse.push_back(wasted);
               }
             });
  return waste;
}

std::uint64_t condemn_if_dead(MetadataWriter& metadata, const Progress& progress,
                              const std::vector<WastedStripe>& stripes) {
  std::uint64_t condemned = 0;
  for (const WastedStripe& stripe : stripes) {
    progress("condemning dead stripes");
    metadata.commit_if_heavy();
    const JobTransaction job = metadata.begin_job();
    // Dedup can bring a dead stripe back to life, up to this moment.
    if (job->is_stripe_in_use(stripe.number)) continue;
    condemn_stripe(job, metadata.runtime(), stripe.number);
    ++condemned;
  }
  return condemned;
}

std::vector<Fragmented> find_fragmented(Metadata& metadata, const Progress& progress,
                                        const Waste& waste) {
  std::vector<Fragmented> parts;
  Extent last;
  int jump_count = 0;
  walk_table(metadata.catalog(), Table::kExtent, [&](const Record& record) {
    auto extent = from_wire<Extent>(record.content());
    extent.inode = InodeId{key_number(record.key, 0)};
    extent.offset = key_number(record.key, 1);
    if (!is_movable(extent, waste)) return;
    const std::uint64_t window = extent.offset / kWindowBytes;
    if (extent.inode != last.inode || window != last.offset / kWindowBytes) {
      progress("looking for fragmented files");
      jump_count = 0;
    }
    if (jumps(last, extent) && ++jump_count == kManyJumps) {
      parts.push_back({extent.inode, {window * kWindowBytes, kWindowBytes}});
    }
    last = extent;
  });
  return parts;
}

std::uint64_t defragment(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                         const Waste& waste, const std::vector<Fragmented>& parts) {
  ExtentRelocator relocator(metadata, stripes, progress);
  for (const auto& [file, range] : parts) {
    std::vector<Extent> extents = metadata.view()->extents(file, range);
    std::erase_if(extents, [&](const Extent& extent) { return !is_movable(extent, waste); });
    for (Extent& extent : extents) extent = extent.clip(range);
    relocator.move(extents);
  }
  relocator.finish();
  return relocator.moved_bytes();
}

}  // namespace strewfs
