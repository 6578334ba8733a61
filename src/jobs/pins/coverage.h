#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "jobs/pins/pin_list.h"

namespace strewfs {

// Tells whether a file lies under a pin, by going up from it. It needs the live catalog, and
// remembers its answers until a name is made or moved there. Not thread-safe.
class PinCoverage {
 public:
  enum class Verdict : std::uint8_t {
    kOutside,
    // It may be about to be pinned: it lies beside a pinned file, whose next version it could be,
    // or under a name whose pin has yet to notice it.
    kNear,
    kPinned,
  };

  explicit PinCoverage(const std::vector<Pin>& pins);

  Verdict of(const CatalogView& catalog, InodeId file);

 private:
  Verdict of_entry(const CatalogView& catalog, Entry entry);

  std::set<InodeId> pinned_;
  std::set<std::pair<InodeId, std::string>> names_;
  std::set<InodeId> folders_of_files_;

  std::uint64_t last_number_ = 0;  // the catalog's, which every new name advances
  std::map<InodeId, Verdict> known_;
};

}  // namespace strewfs
