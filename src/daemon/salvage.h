#pragma once

#include "meta/catalog.h"

namespace strewfs {

// Saves the files that `changes` touched, when the state that they were made to is gone.
//
// `present` is a disposable copy of a later state, which lends the directories that the changes do
// not name. It must list the stripes that came with the changes. The result is a tree of those
// files alone, each at its path. A file whose bytes are not all in `changes` is filled up from
// `present`, and has ".partial" added to its name. So has each file of a database of which
// only some are saved whole. What has no path any more is "/inode-NUMBER".
std::unique_ptr<Catalog> salvage(const Changes& changes, Catalog& present);

}  // namespace strewfs
