#include "fs/policy_rules.h"

#include <algorithm>
#include <vector>

#include "base/text.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxRememberedStems = 8192;
// No name holds a NUL.
constexpr std::string_view kBeyondRules("/\0", 2);

}  // namespace

PolicyRules::PolicyRules(const PolicySet& policies, Stems stems)
    : policies_(&policies),
      is_uniform_(std::ranges::all_of(
          policies.rules,
          [&](const DirectoryRule& rule) { return rule.policy == policies.rules.front().policy; })),
      max_stems_(stems == Stems::kRemembered ? kMaxRememberedStems : 0) {}

std::string PolicyRules::extend(std::string stem, std::string_view name) const {
  if (stem.ends_with(kBeyondRules)) return stem;
  std::string path = fmt::format("{}/{}", stem, name);
  const std::string within = path + "/";
  const bool leads_to_rule = std::ranges::any_of(policies_->rules, [&](const DirectoryRule& rule) {
    return rule.path == path || rule.path.starts_with(within);
  });
  return leads_to_rule ? path : stem.append(kBeyondRules);
}

std::optional<std::string> PolicyRules::stem_of(const CatalogView& catalog, Place place) const {
  std::vector<Entry> unknown;  // the deepest first
  InodeId known = place.directory;
  for (; known != InodeId::kRoot && !stems_.contains(known); known = unknown.back().parent) {
    std::optional<Entry> own = catalog.entry_of(known);
    if (!own) return std::nullopt;
    unknown.push_back(std::move(*own));
  }
  std::string stem = known == InodeId::kRoot ? "" : stems_.at(known);
  if (stems_.size() + unknown.size() > max_stems_) stems_.clear();
  for (; !unknown.empty(); unknown.pop_back()) {
    stem = extend(std::move(stem), unknown.back().name);
    if (unknown.size() <= max_stems_) stems_.emplace(unknown.back().inode, stem);
  }
  return extend(std::move(stem), place.name);
}

void PolicyRules::note_directory_move(const CatalogView& catalog, Place from, Place to) {
  if (!stems_.empty() && stem_of(catalog, from) != stem_of(catalog, to)) stems_.clear();
}

const Policy& PolicyRules::policy_of(const CatalogView& catalog, InodeId file) const {
  if (is_uniform_) return policies_->policy_for("/");
  const Policy* strongest = nullptr;
  const auto consider = [&](std::string_view path) {
    const Policy& policy = policies_->policy_for(path);
    if (strongest == nullptr || find_weakening(policy, *strongest)) strongest = &policy;
  };
  const std::vector<Entry> links = catalog.entries_of(file);
  for (const Entry& link : links) {
    if (const auto stem = stem_of(catalog, {link.parent, link.name})) consider(*stem);
  }
  if (strongest == nullptr && !links.empty()) {
    for (const DirectoryRule& rule : policies_->rules) consider(rule.path);
  }
  return strongest != nullptr ? *strongest : policies_->policy_for("/");
}

bool PolicyRules::allows_move(const CatalogView& catalog, InodeId id, Place from, Place to) const {
  if (is_uniform_) return true;
  const std::string old_path = stem_of(catalog, from).value_or("");
  const std::string new_path = stem_of(catalog, to).value_or("");
  if (old_path.empty() || new_path.empty()) return false;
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
