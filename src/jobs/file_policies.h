#pragma once

#include "fs/policy_rules.h"

namespace strewfs {

// The policies of the files that extents belong to.
class FilePolicies {
 public:
  explicit FilePolicies(PolicySet policies) : policies_(std::move(policies)) {}
  FilePolicies(const FilePolicies&) = delete;
  FilePolicies& operator=(const FilePolicies&) = delete;

  const PolicySet& all() const { return policies_; }

  // Null for a file that is deleted but still open: no path says what it is owed.
  const Policy* of(const CatalogView& catalog, InodeId file) {
    if (file != last_file_) {
      last_policy_ = catalog.entry_of(file) ? &rules_.policy_of(catalog, file) : nullptr;
      last_file_ = file;
    }
    return last_policy_;
  }

 private:
  const PolicySet policies_;
  const PolicyRules rules_{policies_};
  InodeId last_file_ = InodeId::kNone;
  const Policy* last_policy_ = nullptr;
};

}  // namespace strewfs
