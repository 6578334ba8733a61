#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "config/policy.h"
#include "fs/posix.h"
#include "meta/catalog.h"

namespace strewfs {

// The rules for directories, applied to the files that there are.
class PolicyRules {
 public:
  explicit PolicyRules(const PolicySet& policies);

  // A new rule can put two links of one file under different policies: then the stronger wins.
  const Policy& policy_of(const CatalogView& catalog, InodeId file) const;
  // Whether `id` and all beneath it keep their policies if it goes from one place to the other.
  bool allows_move(const CatalogView& catalog, InodeId id, Place from, Place to) const;

 private:
  const PolicySet* policies_;
  bool is_uniform_;  // every path has the same policy
};

}  // namespace strewfs
