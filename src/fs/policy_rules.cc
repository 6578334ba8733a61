#include "fs/policy_rules.h"

#include <algorithm>

#include "base/text.h"

namespace strewfs {

std::optional<InodeId> resolve(Catalog& catalog, InodeId start, std::string_view path) {
  for (const std::string_view name : split(path, '/')) {
    const std::optional<Entry> entry = catalog.entry(start, name);
    if (!entry) return std::nullopt;
    start = entry->inode;
  }
  return start;
}

PolicyRules::PolicyRules(Catalog& catalog, const PolicySet& policies)
    : catalog_(&catalog),
      policies_(&policies),
      is_uniform_(std::ranges::all_of(policies.rules, [&](const DirectoryRule& rule) {
        return rule.policy == policies.rules.front().policy;
      })) {}

std::string PolicyRules::path_of(Place place) {
  std::string path = catalog_->path_of(place.directory).value_or("/");
  if (path != "/") path += '/';
  return path.append(place.name);
}

const Policy& PolicyRules::policy_of(InodeId file) {
  if (is_uniform_) return policies_->policy_for("/");
  const Policy* strongest = nullptr;
  for (const Entry& link : catalog_->entries_of(file)) {
    const Policy& policy = policies_->policy_for(path_of({link.parent, link.name}));
    if (strongest == nullptr || find_weakening(policy, *strongest)) {
      strongest = &policy;
    }
  }
  return strongest != nullptr ? *strongest : policies_->policy_for("/");
}

bool PolicyRules::allows_move(InodeId id, Place from, Place to) {
  if (is_uniform_) return true;
  const std::string old_path = path_of(from);
  const std::string new_path = path_of(to);
  const auto changes_at = [&](const std::string& below) {
    return policies_->policy_for(old_path + below).name !=
               policies_->policy_for(new_path + below).name &&
           resolve(*catalog_, id, below).has_value();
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
