#include "jobs/usage.h"

#include <algorithm>

#include "jobs/history/snapshot_table.h"

namespace strewfs {
namespace {

constexpr std::size_t kMostMeasuredExtents = 32768;

void measure(Usage& usage) {
  std::vector<Range> ranges;
  ranges.reserve(usage.extents.size());
  for (const Extent& extent : usage.extents) ranges.push_back(extent.stored());
  std::ranges::sort(ranges, {}, &Range::offset);
  std::uint64_t end = 0;
  for (const Range range : ranges) {
    usage.is_shared = usage.is_shared || range.offset < end;
    if (range.end() > end) usage.live_bytes += range.end() - std::max(range.offset, end);
    end = std::max(end, range.end());
  }
}

}  // namespace

Usage usage_of(const CatalogView& catalog, StripeNumber stripe, const StripeSet& held) {
  Usage usage{.extents = catalog.extents_in(stripe, kMostMeasuredExtents),
              .is_held = held.contains(stripe)};
  measure(usage);
  if (usage.extents.size() < kMostMeasuredExtents) return usage;
  usage.is_crowded = usage.is_shared = true;
  if (const auto record = catalog.stripe(stripe)) usage.live_bytes = record->stripe.size_bytes;
  return usage;
}

void walk_usage(Metadata& metadata, const Progress& progress, std::string_view activity,
                const std::function<void(const ListedStripe&, const Usage&)>& visit) {
  const StripeSet held = held_stripes(*metadata.view());
  const auto total_bytes = static_cast<double>(metadata.view()->stripe_bytes() + 1);
  std::uint64_t done_bytes = 0;
  walk_stripes(metadata.catalog(), [&](const ListedStripe& stripe) {
    const double part = std::min(static_cast<double>(done_bytes) / total_bytes, 1.0);
    progress(fmt::format("{}: {:.0f}%", activity, 100 * part));
    done_bytes += stripe.record.stripe.size_bytes;
    const Usage usage = usage_of(*metadata.view(), stripe.number, held);
    visit(stripe, usage);
  });
}

}  // namespace strewfs
