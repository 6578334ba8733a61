#pragma once

#include <map>
#include <memory>
#include <string>

#include "journal/journal_reader.h"
#include "meta/catalog.h"
#include "pack/packer.h"

namespace strewfs {

// What an unmount of release 1 could not commit, and left in the state directory: records, and the
// bytes of the stripes that were not stored. All of it is held in memory, as it was then.
struct Spool {
  // Throws kCorrupt if any of it is damaged.
  Spool(std::string file_path, const Key& local_key);

  // Whether `catalog` has its changes.
  bool is_in(const CatalogView& catalog) const;
  // Whether the volume at `head` is as it was then.
  bool fits(const Commit& head) const;
  // Lays it over a catalog that it fits, as the user's changes. It runs inside a transaction.
  void lay_over(Catalog& catalog, Packer& packer, const PolicySet& policies,
                const Membership& membership) const;
  // The catalog that was closed beside it, with its changes; null unless that is whole.
  std::unique_ptr<Catalog> open_kept_catalog(std::uint64_t memory_bytes) const;

  std::string path;
  Key key;
  std::string id;
  std::vector<CommitId> bases;  // the commits that it may follow
  Changes changes;
  std::map<StripeNumber, KeptStripe> stripes;
};

// With the catalog beside it.
void remove_spool(Disk& disk, const std::string& path);

}  // namespace strewfs
