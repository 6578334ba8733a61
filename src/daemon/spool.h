#pragma once

#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "fs/vfs.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/share_listing.h"
#include "jobs/stripe_store.h"

namespace strewfs {

// What an unmount could not commit, kept encrypted in the state directory for the next mount.
//
// A spool is a difference: records, and the bytes of the stripes that were not stored. While the
// volume is still as it was then, the next writer lays the spool over it. Once another writer has
// changed the volume, the spool is set aside and becomes a snapshot. That needs the state which the
// spool was made to, and takes the first of these that can be had:
//
//   1. the catalog that was closed and kept beside it;
//   2. its base commit, if the backends still hold that;
//   3. the newest commit, which gives only the files that the spool changed (see salvage.h).
//
// A spool's file is removed only when its changes are on the backends.
class Spool {
 public:
  Spool(std::string path, const Key& key, Random& random);

  // Whether one has been saved or restored, and not removed since.
  bool is_pending() const { return !saved_id_.empty(); }
  // Whether a commit of `changes` holds all that the pending one does.
  bool is_stored_by(const Changes& changes) const;

  // Marks the commit that is being made up, so that a spool knows it before it has an id.
  static void stamp(Catalog& catalog, Epoch first_epoch, std::uint64_t number);

  // Saves all that `vfs` has not committed to `log`, in the place of any earlier spool; durable on
  // return. It also fits the commit that is on its way, if any. Returns the branch's version,
  // provided that nothing changes meanwhile.
  std::uint64_t save(Vfs& vfs, const LogWriter& log);
  // Closes the catalog, which is at `catalog_path`, and keeps it beside the spool. No file may have
  // changed since the last `save`, and the catalog is not used again.
  void keep_catalog(CatalogStore& catalog, const std::string& catalog_path);

  // Lays a spool over the catalog, which is the state at `head`, as changes to be committed, and
  // starts storing its stripes. A spool that does not fit is set aside, never dropped.
  std::vector<UnlistedStripe> restore(const Commit& head, Catalog& catalog, Uploader& uploader);
  // Call once what was saved or restored is committed.
  void remove();

  // The paths of the spools that were set aside.
  std::vector<std::string> unsent() const;
  // The stored shares that they refer to; nothing if that cannot be told.
  std::optional<NameSet> shares_of_unsent(const Config& config, Replicas* replicas) const;
  // Makes a snapshot of the state that one of those was to bring about, and removes it. Throws
  // kCorrupt if the spool itself cannot be read.
  void keep_as_snapshot(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                        const Config& config, const std::string& path) const;

  // Whether `catalog` has the changes of the spool at `path`.
  bool is_in(const CatalogView& catalog, const std::string& path) const;
  // Reads all of the spool at `path`. Throws kCorrupt if any of it is damaged.
  void verify(const std::string& path) const;

 private:
  void write(const std::string& path, std::string_view header, const Backlog& backlog);

  std::string path_;
  Key key_;
  Random& random_;
  std::string saved_id_;
};

// These need no key.

// The spools in a state directory, set aside or not.
std::vector<std::string> spools_in(const std::string& directory);
// Moves a spool and its catalog into `directory`, as one that is set aside. Returns its new path.
std::string set_spool_aside(const std::string& path, const std::string& directory, Random& random);

}  // namespace strewfs
