#pragma once

#include <memory>

#include "jobs/metadata.h"
#include "jobs/progress.h"

namespace strewfs {

// Added to the name of a file that may hold other bytes than the fork gave it.
constexpr std::string_view kUncertainSuffix = ".uncertain";

// Added to the name of a snapshot that is made of two states.
constexpr std::string_view kRebuiltSuffix = "-rebuilt";

// Hands `sink` the records that start with `prefix`, in key order. `sink` may change the catalog.
void walk_catalog(const CatalogView& catalog, std::string_view prefix, const RecordSink& sink);

// The same for the extents of a file, or with kNone, of all.
void walk_extents(Catalog& catalog, InodeId file, const std::function<void(const Extent&)>& visit);

// The latest epoch in which one of its shares was stored.
Epoch last_epoch_of(const Stripe& stripe);

// For two histories' records of one file: whether neither has written to it since they parted.
bool have_same_contents(const Inode& one, const Inode& other);

// Adds a new file beside `file`, named like it with kUncertainSuffix, unless `file` has no name.
void add_uncertain_version(Catalog& catalog, InodeId file, Inode inode,
                           const std::vector<Extent>& extents);

// The catalog of `fork`, which lacks the runs in `gap`: its later runs, laid over `donor`. That is
// the file tree into which the history of `head` has merged those runs, and the volume's stripes.
std::unique_ptr<Catalog> rebuild_fork(Metadata& metadata, const Progress& progress,
                                      const Commit& fork, const std::vector<Run>& gap,
                                      std::unique_ptr<Catalog> donor, const Commit& head);

}  // namespace strewfs
