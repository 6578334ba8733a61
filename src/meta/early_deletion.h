#pragma once

#include <set>

#include "meta/branch.h"

namespace strewfs {

// Picks from the user's waiting changes those that free space: the files that they delete or empty.
//
// When the backends are full, a deletion waits behind writes that cannot be stored, and only the
// deletion can make room for those. So it is published first. The result is a whole change by
// itself: it takes the files out of the last commit, and leaves all else as it is there.
//
// It leaves a file that has been replaced by another with contents, and one that is
// being overwritten, since the backends would then have neither version under that name.
Changes find_early_deletions(const Transaction& waiting,
                             const std::set<InodeId>& being_overwritten);

}  // namespace strewfs
