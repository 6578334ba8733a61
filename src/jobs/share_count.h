#pragma once

#include "meta/catalog_store.h"
#include "pool/member.h"

namespace strewfs {

// Tells each member that has a capacity how much of it the catalog's shares take, listed or
// condemned. Walks nothing if none has one.
void count_shares(const CatalogStore& catalog, const Members& members);

}  // namespace strewfs
