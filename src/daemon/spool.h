#pragma once

#include <optional>
#include <string>
#include <vector>

#include "maintenance/share_listing.h"
#include "maintenance/site.h"

namespace strewfs {

// What an unmount could not commit, kept encrypted in the state directory for the next mount.
class Spool {
 public:
  Spool(std::string path, const Key& key, Random& random);

  bool exists() const;

  // Durable on return. `bases` are the commits that `backlog` may be laid over.
  // The catalog, which is at `catalog_path`, is closed and kept beside it.
  void save(Cut backlog, Vfs& vfs, const std::vector<CommitId>& bases,
            const std::string& catalog_path);

  // Lays the spool over the catalog, which is the state at `head`, as changes to be committed, and
  // starts storing its stripes. A spool that does not fit is set aside, never dropped.
  std::vector<UnlistedStripe> restore(const Commit& head, Catalog& catalog, Uploader& uploader);
  // Call once what was restored is committed.
  void remove();

  // The paths of the spools that were set aside, and have their catalogs.
  std::vector<std::string> unsent() const;
  // The stored shares that they refer to; nothing if a catalog cannot be read.
  std::optional<NameSet> shares_of_unsent(const Config& config) const;
  // Makes a snapshot of the state that one of those was to bring about, and removes it.
  void keep_as_snapshot(const std::string& path, const Worksite& site) const;

 private:
  void set_aside(std::string_view reason);

  std::string path_;
  Key key_;
  Random& random_;
};

}  // namespace strewfs
