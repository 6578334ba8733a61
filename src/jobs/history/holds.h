#pragma once

#include <functional>
#include <map>

#include "jobs/history/snapshot_table.h"

// Table::kHold: which stripes the pinned snapshots need.
//
// Each pinned snapshot has a serial number, higher than those before it. A *hold* says that some
// stripes were in use for a span of serials. A new snapshot begins a span for the stripes that have
// come into use since the last, and ends it for those that have gone out of use. So its records
// cost as much as the change does, and a stripe that is revived gets a second span.
namespace strewfs {

// The holds and snapshots of a catalog, as they were when it was made.
class Holds {
 public:
  explicit Holds(const CatalogView& catalog);

  // The stripes that the snapshots need for which `counts` is true.
  StripeSet stripes_of(const std::function<bool(const Snapshot&)>& counts) const;

  // Holds `in_use` for a new snapshot, and returns its serial. The caller puts that snapshot and
  // calls `store` in one transaction.
  std::uint64_t add(const StripeSet& in_use);
  // Also drops the holds that no snapshot needs any more.
  void store(Catalog& catalog) const;

 private:
  // The first serial, and the first after the last; or kOpen, if it goes on to later snapshots.
  using Span = std::pair<std::uint64_t, std::uint64_t>;
  static constexpr std::uint64_t kOpen = 0;

  std::vector<Snapshot> snapshots_;
  std::uint64_t next_serial_ = 1;
  std::map<Span, StripeSet> spans_;
};

// The stripes that any snapshot or point needs.
StripeSet held_stripes(const CatalogView& catalog);
// The same without the points, which go by themselves.
StripeSet stripes_in_snapshots(const CatalogView& catalog);

}  // namespace strewfs
