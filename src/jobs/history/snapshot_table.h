#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "log/commit.h"
#include "meta/catalog.h"

// Table::kSnapshot. A snapshot holds its stripes by number: they may be repaired or encoded anew,
// but their records must stay in the stripe table, and none may be condemned.
namespace strewfs {

// `count` stripe numbers from `first` on.
struct StripeRange {
  StripeNumber first{};
  std::uint64_t count = 0;

  static void fields(auto& self, auto& wire) { wire(self.first, self.count); }
};

// Small, since a mount numbers its stripes consecutively.
class StripeSet {
 public:
  void add(StripeRange range);
  bool contains(StripeNumber number) const;
  bool empty() const { return ends_.empty(); }
  // In order; no two touch.
  std::vector<StripeRange> ranges() const;

 private:
  std::map<std::uint64_t, std::uint64_t> ends_;  // of each range, by its start
};

struct Snapshot {
  enum class Origin : std::uint8_t {
    kOwner = 0,
    kFork = 1,    // the losing one of two histories
    kUnsent = 2,  // a journal that another writer overtook
  };

  std::string name;  // the record's key
  Timestamp time;
  Origin origin = Origin::kOwner;
  Run tree;  // the file tree's records; Commit::kept lists it
  std::uint64_t inodes = 0;
  std::uint64_t mapped_bytes = 0;
  std::vector<StripeRange> stripes;

  static void fields(auto& self, auto& wire) {
    wire(self.time, self.origin);
    Run::unsized_fields(self.tree, wire);
    wire(self.inodes, self.mapped_bytes, self.stripes);
  }
};

// Whether a snapshot keeps the record at `key`.
bool is_tree_key(std::string_view key);

std::optional<Snapshot> find_snapshot(const CatalogView& catalog, std::string_view name);
// Oldest first.
std::vector<Snapshot> all_snapshots(const CatalogView& catalog);
void put_snapshot(Catalog& catalog, const Snapshot& snapshot);
void erase_snapshot(Catalog& catalog, std::string_view name);

// The stripes that any snapshot refers to.
StripeSet held_stripes(const CatalogView& catalog);

}  // namespace strewfs
