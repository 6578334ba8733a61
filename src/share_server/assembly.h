#pragma once

#include <string>

#include "share_server/index.h"

namespace strewfs::serve {

// `range` of the recipe's object. Every piece is verified; one that is damaged or missing is noted
// in the index, and reported as kCorrupt. Pieces may be repacked meanwhile.
std::string assemble(ContainerStorage& storage, Index& index, const Recipe& recipe, Range range);

}  // namespace strewfs::serve
