#include "fs/policy_rules.h"

#include <algorithm>

#include "base/text.h"

namespace strewfs {
namespace {

std::string path_of_place(const CatalogView& catalog, Place place) {
  std::string path = catalog.path_of(place.directory).value_or("/");
  if (path != "/") path += '/';
  return path.append(place.name);
}

}  // namespace

PolicyRules::PolicyRules(const PolicySet& policies)
    : policies_(&policies),
      is_uniform_(std::ranges::all_of(policies.rules, [&](const DirectoryRule& rule) {
        return rule.policy == policies.rules.front().policy;
      })) {}

const Policy& PolicyRules::policy_of(const CatalogView& catalog, InodeId file) const {
  if (is_uniform_) return policies_->policy_for("/");
  const Policy* strongest = nullptr;
  for (const Entry& link : catalog.entries_of(file)) {
    const Policy& policy = policies_->policy_for(path_of_place(catalog, {link.parent, link.name}));
    if (strongest == nullptr || find_weakening(policy, *strongest)) {
      strongest = &policy;
    }
  }
  return strongest != nullptr ? *strongest : policies_->policy_for("/");
}

bool PolicyRules::allows_move(const CatalogView& catalog, InodeId id, Place from, Place to) const {
  if (is_uniform_) return true;
  const std::string old_path = path_of_place(catalog, from);
  const std::string new_path = path_of_place(catalog, to);
  const auto changes_at = [&](const std::string& below) {
    return policies_->policy_for(old_path + below).name !=
               policies_->policy_for(new_path + below).name &&
           catalog.resolve(id, below).has_value();
  };
  if (changes_at("")) return false;
  // Further down, the two trees can only start to differ where a rule begins in one of them.
  for (const DirectoryRule& rule : policies_->rules) {
    for (const std::string& top : {old_path, new_path}) {
      if (rule.path.starts_with(top + "/") && changes_at(rule.path.substr(top.size()))) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace strewfs
