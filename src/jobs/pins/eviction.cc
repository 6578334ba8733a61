#include "jobs/pins/eviction.h"

#include <cstdlib>

namespace strewfs {
namespace {

// A stripe with more extents is too much for one transaction, and its copy stays whole.
constexpr std::size_t kMostJudgedExtents = 32768;
// Below this, cutting a copy down would free too little to repay its sync.
constexpr std::uint64_t kLeastFreedBytes = 64 * kKiB;
// What a copy may take for an extent besides its bytes, so that a fresh one is never cut again.
constexpr std::uint64_t kExtentOverheadBytes = 128;

// The old contents of a file that is being overwritten have no name, and may yet come back.
bool may_soon_be_pinned(const Catalog& catalog, InodeId file, PinCoverage::Verdict verdict,
                        Timestamp now) {
  const std::optional<Inode> inode = catalog.inode(file);
  if (!inode) return false;
  return inode->links == 0 ||
         (verdict == PinCoverage::Verdict::kNear &&
          std::abs(now.seconds - inode->changed.seconds) <= kLongestSaveSeconds);
}

// It looks in one transaction, since a survey misses a file that moves past it. Nothing if the copy
// must stay as it is for now.
std::optional<std::vector<Range>> ranges_to_keep(CatalogStore& catalog, PinnedBytes& pinned,
                                                 PinCoverage& coverage, StripeNumber stripe,
                                                 const StripeNeed& surveyed, Timestamp now) {
  const UserTransaction transaction = catalog.begin_user();
  // A crash would bring back what the changes that are not committed have replaced.
  if (transaction->branch().rests_on(stripe)) return std::nullopt;
  const std::vector<Extent> extents = transaction->extents_in(stripe, kMostJudgedExtents);
  if (extents.size() == kMostJudgedExtents) return std::nullopt;
  std::vector<Range> ranges;
  StripeNeed need;
  for (const Extent& extent : extents) {
    const PinCoverage::Verdict verdict = coverage.of(*transaction, extent.inode);
    if (verdict == PinCoverage::Verdict::kPinned) {
      ranges.push_back(extent.stored());
      need.add(extent.stored());
    } else if (may_soon_be_pinned(*transaction, extent.inode, verdict, now) &&
               pinned.lacking({stripe, extent.stored()}) != std::vector{extent.stored()}) {
      return std::nullopt;
    }
  }
  // What has left since the survey may only have moved, and is to be carried over first.
  if (need != surveyed) return std::nullopt;
  join_ranges(ranges);
  return ranges;
}

}  // namespace

bool evict_unpinned(CatalogStore& catalog, PinnedBytes& pinned, const std::vector<Pin>& pins,
                    const StripeNeeds& needs, const std::set<StripeNumber>& spared,
                    StripeNeeds& met, Timestamp now, const Progress& progress) {
  PinCoverage coverage(pins);
  bool is_done = true;
  for (const auto& copy : pinned.list()) {
    const StripeNumber stripe = copy.first;
    if (spared.contains(stripe)) continue;
    const StripeNeed need = needs.contains(stripe) ? needs.at(stripe) : StripeNeed();
    const std::uint64_t fair_bytes =
        (2 * need.size_bytes) + (need.extents * kExtentOverheadBytes) + kLeastFreedBytes;
    if (need.extents > 0 && copy.second <= fair_bytes) continue;
    progress("freeing what is no longer pinned");
    met.erase(stripe);
    is_done &= pinned.trim(stripe, [&] {
      return pins.empty() ? std::vector<Range>()
                          : ranges_to_keep(catalog, pinned, coverage, stripe, need, now);
    });
  }
  return is_done;
}

}  // namespace strewfs
