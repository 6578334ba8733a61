#include "meta/restatement.h"

#include <algorithm>

#include "base/wire.h"

namespace strewfs {
namespace {

// A small write to a huge file must stay a small upload.
constexpr std::size_t kMaxRestatedExtents = 32;
// Forgetting what is done costs only a repetition.
constexpr std::size_t kMaxRestatementsRecalled = 16384;

// The value may have changed since the cut, and that change is not to be published yet.
void restate_record(Catalog& catalog, const std::string& key) {
  Branch& branch = catalog.branch();
  if (branch.waiting().find(key) != nullptr || branch.ready().contains(key)) return;
  const Transaction::Change* later = branch.open().find(key);
  std::optional<std::string> value = later != nullptr ? later->before : catalog.get(key);
  if (value) branch.add_ready(key, std::move(value));
}

}  // namespace

void Restatement::add_to(Catalog& catalog) {
  if (done_.size() > kMaxRestatementsRecalled) done_.clear();
  for (const auto& [key, change] : catalog.branch().waiting().records()) {
    if (!change.after) continue;
    if (table_of(key) == Table::kEntry) add_path(catalog, InodeId{key_number(key, 0)});
    if (table_of(key) != Table::kExtent) continue;
    add_file(catalog, InodeId{key_number(key, 0)});
    add_stripe(catalog, from_wire<Extent>(*change.after).stripe);
  }
}

// A mount draws its inode numbers above its first epoch.
bool Restatement::is_due(Table table, std::uint64_t number) {
  return (table == Table::kStripe || Epoch{number} < first_epoch_) &&
         done_.emplace(table, number).second;
}

void Restatement::add_file(Catalog& catalog, InodeId file) {
  if (!is_due(Table::kExtent, static_cast<std::uint64_t>(file))) return;
  // A job may have moved its bytes, which is no change to the file.
  if (catalog.branch().waiting().find(make_key(Table::kInode, file)) == nullptr) {
    done_.erase({Table::kExtent, static_cast<std::uint64_t>(file)});
    return;
  }
  add_path(catalog, file);
  const std::vector<Extent> extents =
      catalog.extents(file, {0, UINT64_MAX}, kMaxRestatedExtents + 1);
  if (extents.size() > kMaxRestatedExtents) return;
  for (const Extent& extent : extents) {
    restate_record(catalog, make_key(Table::kExtent, file, extent.offset));
    add_stripe(catalog, extent.stripe);
  }
}

void Restatement::add_path(Catalog& catalog, InodeId id) {
  while (id != InodeId::kRoot && is_due(Table::kEntry, static_cast<std::uint64_t>(id))) {
    const std::optional<Entry> entry = catalog.entry_of(id);
    if (!entry) return;
    restate_record(catalog, make_key(Table::kInode, id));
    restate_record(catalog, make_key(Table::kEntry, entry->parent, entry->name));
    id = entry->parent;
  }
}

void Restatement::add_stripe(Catalog& catalog, StripeNumber number) {
  if (!is_due(Table::kStripe, static_cast<std::uint64_t>(number))) return;
  const std::optional<StripeRecord> record = catalog.stripe(number);
  const auto is_older = [&](const Share& share) { return share.epoch < first_epoch_; };
  if (record && std::ranges::any_of(record->stripe.shares, is_older)) {
    restate_record(catalog, make_key(Table::kStripe, number));
  }
}

}  // namespace strewfs
