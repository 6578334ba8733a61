#pragma once

#include <functional>

#include "meta/catalog_store.h"

// Walks over a table in key order, a batch at a time. `visit` runs with no lock held, so files are
// served meanwhile; it may change the table, and may be shown a record that has changed since.
namespace strewfs {

void walk_table(const CatalogStore& catalog, Table table, const RecordSink& visit);

struct ListedStripe {
  StripeNumber number{};
  StripeRecord record;
};
void walk_stripes(const CatalogStore& catalog,
                  const std::function<void(const ListedStripe&)>& visit);

// The same over the extents that lie in a stripe, which may be millions. No batch is empty.
void walk_extents_in(const CatalogStore& catalog, StripeNumber stripe,
                     const std::function<void(const std::vector<Extent>&)>& visit);

}  // namespace strewfs
