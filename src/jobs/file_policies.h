#pragma once

#include "fs/policy_rules.h"

namespace strewfs {

// The policies of the files that extents belong to. Needs the catalog's lock.
class FilePolicies {
 public:
  FilePolicies(Catalog& catalog, const PolicySet& policies)
      : catalog_(catalog), rules_(catalog, policies) {}

  // Null for a file that is deleted but still open: no path says what it is owed.
  const Policy* of(InodeId file) {
    if (file != last_file_) {
      last_policy_ = catalog_.entry_of(file) ? &rules_.policy_of(file) : nullptr;
      last_file_ = file;
    }
    return last_policy_;
  }

 private:
  Catalog& catalog_;
  PolicyRules rules_;
  InodeId last_file_ = InodeId::kNone;
  const Policy* last_policy_ = nullptr;
};

}  // namespace strewfs
