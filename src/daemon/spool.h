#pragma once

#include <string>
#include <vector>

#include "vfs/vfs.h"
#include "volume/commit.h"

namespace strewfs {

// What an unmount could not commit, kept encrypted in the state directory for the next mount.
class Spool {
 public:
  Spool(std::string path, const Key& key, Random& random);

  bool exists() const;

  // Durable on return. `bases` are the commits that `backlog` may be laid over.
  void save(Cut backlog, Vfs& vfs, const std::vector<CommitId>& bases);

  // Lays the spool over the catalog, which is the state at `head`, as changes to be committed, and
  // starts storing its stripes. A spool that does not fit is set aside, never dropped.
  std::vector<UnlistedStripe> restore(const Commit& head, Catalog& catalog, Uploader& uploader);
  // Call once what was restored is committed.
  void remove();

 private:
  void set_aside(std::string_view reason);

  std::string path_;
  Key key_;
  Random& random_;
};

}  // namespace strewfs
