#include "jobs/usage.h"

#include <algorithm>

#include "base/wire.h"
#include "jobs/history/snapshot_table.h"

namespace strewfs {
namespace {

constexpr std::size_t kMostMeasuredExtents = 32768;
constexpr std::string_view kUsageSetting = "usage";
// An unmount waits for the measuring, and uploads the record.
constexpr Duration kLongestMeasuring = std::chrono::seconds(10);
constexpr std::size_t kMaxPartlyUsedStripes = 65536;

struct UsageSetting {
  struct Figure {
    StripeNumber stripe{};
    std::uint64_t live_bytes = 0;

    static void fields(auto& self, auto& wire) { wire(self.stripe, self.live_bytes); }
  };

  CommitId commit;
  std::vector<Figure> figures;

  static void fields(auto& self, auto& wire) { wire(self.commit, self.figures); }
};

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
  metadata.load_catalog();  // only that has the extents by stripe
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

std::optional<StoredUsage> StoredUsage::find(const CatalogView& catalog, CommitId last_change) {
  const std::optional<std::string> value = catalog.setting(kUsageSetting);
  if (!value) return std::nullopt;
  const auto setting = from_wire<UsageSetting>(*value);
  if (setting.commit != last_change) return std::nullopt;
  StoredUsage usage;
  for (const auto& [stripe, live_bytes] : setting.figures) usage.live_bytes_[stripe] = live_bytes;
  return usage;
}

std::optional<StoredUsage> StoredUsage::measure(
    Metadata& metadata, CommitId began_at, const std::optional<std::set<StripeNumber>>& touched) {
  struct TooMuch {};
  const Instant deadline = metadata.clock().now() + kLongestMeasuring;
  std::optional<StoredUsage> earlier = touched ? find(*metadata.view(), began_at) : std::nullopt;
  StoredUsage usage = earlier.value_or(StoredUsage());
  const auto update = [&](StripeNumber number) {
    usage.live_bytes_.erase(number);
    const LiveView catalog = metadata.view();
    const std::optional<StripeRecord> record = catalog->stripe(number);
    if (!record) return;
    const std::uint64_t live_bytes = usage_of(*catalog, number, {}).live_bytes;
    if (live_bytes != record->stripe.size_bytes) usage.live_bytes_[number] = live_bytes;
    if (usage.live_bytes_.size() > kMaxPartlyUsedStripes || metadata.clock().now() > deadline) {
      throw TooMuch();
    }
  };
  try {
    if (earlier) {
      for (const StripeNumber number : *touched) update(number);
    } else {
      walk_stripes(metadata.catalog(), [&](const ListedStripe& stripe) { update(stripe.number); });
    }
  } catch (const TooMuch&) {
    return std::nullopt;
  }
  return usage;
}

std::uint64_t StoredUsage::live_bytes(const ListedStripe& stripe) const {
  const auto found = live_bytes_.find(stripe.number);
  return found != live_bytes_.end() ? found->second : stripe.record.stripe.size_bytes;
}

Record StoredUsage::record_for(CommitId id) const {
  UsageSetting setting{id};
  for (const auto& [stripe, bytes] : live_bytes_) setting.figures.push_back({stripe, bytes});
  return {make_key(Table::kSetting, kUsageSetting), to_wire(setting)};
}

}  // namespace strewfs
