#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "config/policy.h"
#include "fs/posix.h"
#include "meta/catalog.h"

namespace strewfs {

// The rules for directories, applied to the files that there are.
//
// They go by a path's *stem*: as much of it as leads towards a rule, and a mark if it goes on from
// there. A stem is short however deep the file lies, so those of directories can be remembered, and
// a file's policy costs no walk to the root. Not thread-safe.
class PolicyRules {
 public:
  // Only an owner that reports every move of a directory may have stems remembered.
  enum class Stems : bool { kForgotten, kRemembered };

  explicit PolicyRules(const PolicySet& policies, Stems stems = Stems::kForgotten);

  // A new rule can put two links of one file under different policies: then the stronger wins.
  // Where no link has a path, the strongest of all does.
  const Policy& policy_of(const CatalogView& catalog, InodeId file) const;
  // Whether `id` and all beneath it keep their policies if it goes from one place to the other.
  bool allows_move(const CatalogView& catalog, InodeId id, Place from, Place to) const;
  void note_directory_move(const CatalogView& catalog, Place from, Place to);

 private:
  // Nothing in a directory that has no name, such as one that a restore is filling or has replaced.
  std::optional<std::string> stem_of(const CatalogView& catalog, Place place) const;
  std::string extend(std::string stem, std::string_view name) const;

  const PolicySet* policies_;
  bool is_uniform_;  // every path has the same policy
  std::size_t max_stems_;
  mutable std::unordered_map<InodeId, std::string> stems_;  // of directories; the root's is empty
};

}  // namespace strewfs
