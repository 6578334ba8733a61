#pragma once

#include <list>
#include <memory>

#include "base/mutex.h"
#include "jobs/metadata.h"
#include "log/part_cache.h"

namespace strewfs {

// Reads the file trees of snapshots where they lie on the backends. Snapshots share most of their
// runs, so all views share one cache. It takes a twentieth of the memory budget at most.
// Thread-safe.
class TreeViews {
 public:
  explicit TreeViews(const Metadata& metadata);

  // Only its file tree is of use: stripes are looked up in the live catalog. The last few views
  // are kept, with what they have learnt of their directories.
  std::shared_ptr<const CatalogView> of(const std::vector<Run>& runs);

 private:
  const std::uint64_t view_bytes_;
  const std::shared_ptr<PartCache> parts_;
  Mutex mutex_;
  // The one that was used last comes first.
  std::list<std::pair<std::vector<Run>, std::shared_ptr<const CatalogView>>> kept_
      GUARDED_BY(mutex_);
};

}  // namespace strewfs
