#include "jobs/history/snapshot_table.h"

#include <algorithm>
#include <tuple>

#include "base/wire.h"

namespace strewfs {
namespace {

Snapshot to_snapshot(std::string_view name, std::string_view value) {
  auto snapshot = from_wire<Snapshot>(value);
  snapshot.name = name;
  return snapshot;
}

}  // namespace

bool Snapshot::is_within(const std::vector<Run>& kept) const {
  return std::ranges::all_of(runs,
                             [&](const Run& run) { return std::ranges::count(kept, run) > 0; });
}

bool is_tree_key(std::string_view key) {
  return table_of(key) >= Table::kInode;
}

std::optional<Snapshot> find_snapshot(const CatalogView& catalog, std::string_view name) {
  const std::optional<std::string> value = catalog.get(make_key(Table::kSnapshot, name));
  return value ? std::optional(to_snapshot(name, *value)) : std::nullopt;
}

std::vector<Snapshot> all_snapshots(const CatalogView& catalog) {
  std::vector<Snapshot> snapshots;
  for (const Record& record : catalog.scan(make_key(Table::kSnapshot), "", Catalog::kAll)) {
    snapshots.push_back(to_snapshot(key_name(record.key, 0), record.content()));
  }
  std::ranges::stable_sort(snapshots, {}, [](const Snapshot& snapshot) {
    return std::tuple(snapshot.time.seconds, snapshot.time.nanoseconds);
  });
  return snapshots;
}

void put_snapshot(Catalog& catalog, const Snapshot& snapshot) {
  catalog.apply({make_key(Table::kSnapshot, snapshot.name), to_wire(snapshot)});
}

void erase_snapshot(Catalog& catalog, std::string_view name) {
  catalog.apply({make_key(Table::kSnapshot, name), std::nullopt});
}

}  // namespace strewfs
