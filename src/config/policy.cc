#include "config/policy.h"

#include <algorithm>

#include "base/error.h"
#include "config/paths.h"

namespace strewfs {
namespace {

const Policy& policy_of(const DirectoryRule& rule, const std::vector<Policy>& policies) {
  const auto policy = std::ranges::find(policies, rule.policy, &Policy::name);
  require(policy != policies.end());
  return *policy;
}

}  // namespace

bool Policy::may_use(MemberId member) const {
  return members.empty() || std::ranges::count(members, member) > 0;
}

StripeSpec Policy::stripe_spec() const {
  require(backends.empty());
  return {coding, slots.empty() ? members : slots, stripe_size, group};
}

bool SlotHistory::covers(const Policy& policy) const {
  return traits_of(policy.coding.scheme).convergent && policy.group == group &&
         policy.coding.data == data;
}

const Policy& PolicySet::policy_for(std::string_view path) const {
  const DirectoryRule* best = nullptr;
  for (const DirectoryRule& rule : rules) {
    const bool longer = best == nullptr || rule.path.size() > best->path.size();
    if (longer && (rule.path == "/" || lies_in(path, rule.path))) best = &rule;
  }
  require(best != nullptr);
  return policy_of(*best, policies);
}

int PolicySet::largest_parity() const {
  int largest = 0;
  for (const DirectoryRule& rule : rules) {
    largest = std::max(largest, policy_of(rule, policies).coding.parity);
  }
  return largest;
}

std::vector<MemberId> PolicySet::slots_for(const Policy& policy) const {
  std::vector<MemberId> slots;
  for (const SlotHistory& history : slot_histories) {
    if (!history.covers(policy)) continue;
    for (const std::vector<MemberId>& holders : history.holders) {
      const bool is_vacant = holders.empty() || std::ranges::count(slots, holders.front()) > 0;
      slots.push_back(is_vacant ? MemberId::kNone : holders.front());
    }
  }
  return slots;
}

std::optional<std::string> find_weakening(const Coding& before, const Coding& after) {
  if (after.parity < before.parity) {
    return fmt::format("parity would fall from {} to {}", before.parity, after.parity);
  }
  if (after.secrecy < before.secrecy) {
    return fmt::format("secrecy would fall from {} to {}", before.secrecy, after.secrecy);
  }
  if (after.cipher == CipherKind::kNone && before.cipher != CipherKind::kNone) {
    return fmt::format("the cipher {} would be dropped", name_of(before.cipher));
  }
  if (before.secrecy > 0 && traits_of(after.scheme).convergent && before.scheme != after.scheme) {
    return "with the volume key, one backend could confirm a guess at the contents";
  }
  return std::nullopt;
}

std::optional<std::string> find_weakening(const Policy& before, const Policy& after) {
  if (auto how = find_weakening(before.coding, after.coding)) return how;
  if (before.coding.secrecy > 0 && after.dedup() && !before.dedup()) {
    return "dedup would let the volume key and one backend confirm a guess at the contents";
  }
  return std::nullopt;
}

std::optional<std::string> find_weakening(const PolicySet& before, const PolicySet& after) {
  std::vector<std::string_view> paths;
  for (const DirectoryRule& rule : before.rules) paths.push_back(rule.path);
  for (const DirectoryRule& rule : after.rules) paths.push_back(rule.path);
  std::ranges::sort(paths);
  for (const std::string_view path : paths) {
    const auto how = find_weakening(before.policy_for(path), after.policy_for(path));
    if (how) return fmt::format("for directory {}, {}", path, *how);
  }
  return std::nullopt;
}

}  // namespace strewfs
