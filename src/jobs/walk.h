#pragma once

#include <functional>

#include "fs/vfs.h"

// Walks over a table in key order, a batch at a time. `visit` runs with no lock held, so files are
// served meanwhile; it may change the table, and may be shown a record that has changed since.
namespace strewfs {

void walk_table(Vfs& vfs, Table table, const RecordSink& visit);

struct ListedStripe {
  StripeNumber number{};
  StripeRecord record;
};
void walk_stripes(Vfs& vfs, const std::function<void(const ListedStripe&)>& visit);

}  // namespace strewfs
