#pragma once

#include <optional>

#include "fs/posix.h"

// The steps that the operations on names are made of. They run inside a transaction.
namespace strewfs {

// Refuses a name that no entry could have.
std::optional<Entry> find_entry(const CatalogView& catalog, Place place);
// The same, and refuses unless the place is in a directory that still exists.
std::optional<Entry> find_entry_to_change(Tree& tree, Place place);

// Refuses unless the entry can be removed by one who expects a directory, or expects none.
void check_removable(Tree& tree, const Entry& entry, bool as_directory);

// These keep the directory's times and link count, and leave the entry's inode alone.
void add_entry(Tree& tree, const Entry& entry);
void remove_entry(Tree& tree, const Entry& entry);

// Removes the entry, and the link that it is.
void delete_link(Tree& tree, const Entry& entry);

}  // namespace strewfs
