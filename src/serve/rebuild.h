#pragma once

#include "serve/index.h"

namespace strewfs::serve {

// Fills an empty index from the backend. Throws unless every listing and every object could be
// seen, since what the index lacks is freed. Torn and damaged objects are left where they are.
void rebuild_index(Shelf& shelf, Index& index);

}  // namespace strewfs::serve
