#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "store/stripe.h"

namespace strewfs {

struct Policy {
  std::string name;
  Coding coding;
  std::vector<std::string> backends;  // by name, in the config's order; empty for all
  std::uint64_t stripe_size = 8 * kMiB;
  std::uint32_t chunk_size = 0;  // the mean; 0 without dedup
  bool compression = false;
  GroupKey group;

  bool dedup() const { return chunk_size > 0; }
  StripeSpec stripe_spec() const { return {coding, backends, stripe_size, group}; }

  bool operator==(const Policy&) const = default;
  static void fields(auto& self, auto& wire) {
    wire(self.name, self.coding, self.backends, self.stripe_size, self.chunk_size, self.compression,
         self.group);
  }
};

struct DirectoryRule {
  std::string path;  // "/" or "/a/b"
  std::string policy;

  bool operator==(const DirectoryRule&) const = default;
  static void fields(auto& self, auto& wire) { wire(self.path, self.policy); }
};

// Which policy each path has. There is always a rule for "/", and each rule's policy exists.
struct PolicySet {
  std::vector<Policy> policies;
  std::vector<DirectoryRule> rules;  // sorted by path

  // By the longest rule that matches whole components of the absolute `path`.
  const Policy& policy_for(std::string_view path) const;
  // Of the policies that a rule uses.
  int largest_parity() const;

  bool operator==(const PolicySet&) const = default;
  static void fields(auto& self, auto& wire) { wire(self.policies, self.rules); }
};

// How `after` protects less than `before`, in plain words; nothing if it does not.
std::optional<std::string> find_weakening(const Coding& before, const Coding& after);
// The same for the first directory that `after` protects less, which the answer names.
std::optional<std::string> find_weakening(const PolicySet& before, const PolicySet& after);

}  // namespace strewfs
