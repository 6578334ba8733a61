#include "jobs/walk.h"

#include "base/wire.h"

namespace strewfs {
namespace {

constexpr std::size_t kBatch = 1024;
// Most stripes have fewer extents, and so are seen in one view.
constexpr std::size_t kExtentBatch = 4096;

}  // namespace

void walk_table(const CatalogStore& catalog, Table table, const RecordSink& visit) {
  for (std::string from;;) {
    const std::vector<Record> batch = catalog.view()->scan(make_key(table), from, kBatch);
    for (const Record& record : batch) visit(record);
    if (batch.size() < kBatch) return;
    from = batch.back().key + '\0';
  }
}

void walk_stripes(const CatalogStore& catalog,
                  const std::function<void(const ListedStripe&)>& visit) {
  walk_table(catalog, Table::kStripe, [&](const Record& record) {
    visit({StripeNumber{key_number(record.key, 0)}, from_wire<StripeRecord>(record.content())});
  });
}

void walk_extents_in(const CatalogStore& catalog, StripeNumber stripe,
                     const std::function<void(const std::vector<Extent>&)>& visit) {
  for (Extent last;;) {
    const std::vector<Extent> batch = catalog.view()->extents_in(stripe, kExtentBatch, last);
    if (!batch.empty()) visit(batch);
    if (batch.size() < kExtentBatch) return;
    last = batch.back();
  }
}

}  // namespace strewfs
