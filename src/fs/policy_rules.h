#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/policy.h"
#include "fs/posix.h"
#include "meta/catalog.h"

namespace strewfs {

// The rules for directories, applied to the files that there are. Needs the catalog's lock.
class PolicyRules {
 public:
  PolicyRules(Catalog& catalog, const PolicySet& policies);

  // A new rule can put two links of one file under different policies: then the stronger wins.
  const Policy& policy_of(InodeId file);
  // Whether `id` and all beneath it keep their policies if it goes from one place to the other.
  bool allows_move(InodeId id, Place from, Place to);

 private:
  std::string path_of(Place place);

  Catalog* catalog_;
  const PolicySet* policies_;
  bool is_uniform_;  // every path has the same policy
};

// What the `path` below `start` names, following no symbolic link.
std::optional<InodeId> resolve(Catalog& catalog, InodeId start, std::string_view path);

}  // namespace strewfs
