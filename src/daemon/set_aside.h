#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/open_volume.h"
#include "jobs/condemned.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/share_listing.h"
#include "jobs/stripe_store.h"

namespace strewfs {

// The journals, and the spools of release 1, that do not fit the volume. Each is a difference, and
// becomes a snapshot. That needs the state which it was made to, and takes the first of these that
// can be had:
//
//   1. the catalog that was kept with it;
//   2. its base commit, if the backends still hold that;
//   3. the newest commit, which gives only the files that it changed (see salvage.h).
//
// Its files are removed only when all that they hold is on the backends.
class SetAside {
 public:
  explicit SetAside(OpenVolume& open) : open_(open) {}

  std::vector<std::string> paths() const;
  // The stored shares that they refer to; nothing if that cannot be told.
  std::optional<NameSet> shares() const;
  // Throws kCorrupt if it is damaged, once what can be read of it is a snapshot.
  void keep_as_snapshot(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                        const std::string& path) const;

 private:
  struct Contents;

  Contents read(const std::string& path) const;
  Contents read_spool(const std::string& path) const;
  Contents read_journal(const std::string& path) const;
  std::unique_ptr<Catalog> load_commit(CommitId id, Commit* loaded = nullptr) const;
  std::unique_ptr<Catalog> load(const Commit& commit) const;
  void remove(const std::string& path) const;

  OpenVolume& open_;
};

}  // namespace strewfs
