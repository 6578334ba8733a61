#include "fs/directory.h"

#include <cerrno>

#include "fs/tree.h"

namespace strewfs {
namespace {

// A subdirectory's ".." is a link to its parent.
void touch_parent(Tree& tree, const Entry& entry, int link_change) {
  Inode parent = tree.inode(entry.parent);
  if (S_ISDIR(entry.type)) parent.links += link_change;
  parent.modified = parent.changed = tree.now();
  tree.catalog().put_inode(entry.parent, parent);
}

}  // namespace

std::optional<Entry> find_entry(const CatalogView& catalog, Place place) {
  if (place.name.size() > kMaxNameBytes) refuse(ENAMETOOLONG);
  return catalog.entry(place.directory, place.name);
}

std::optional<Entry> find_entry_to_change(Tree& tree, Place place) {
  constexpr std::string_view kForbidden("/\0", 2);
  if (tree.directory(place.directory).links == 0 || place.name.empty() ||
      tree.is_cut_off(place.directory)) {
    refuse(ENOENT);
  }
  if (place.name == "." || place.name == ".." ||
      place.name.find_first_of(kForbidden) != std::string_view::npos) {
    refuse(EINVAL);
  }
  return find_entry(tree.catalog(), place);
}

void check_removable(Tree& tree, const Entry& entry, bool as_directory) {
  if (S_ISDIR(entry.type) != as_directory) refuse(as_directory ? ENOTDIR : EISDIR);
  if (as_directory && !tree.catalog().entries(entry.inode, 0, 1).empty()) refuse(ENOTEMPTY);
}

void add_entry(Tree& tree, const Entry& entry) {
  tree.catalog().put_entry(entry);
  touch_parent(tree, entry, +1);
}

void remove_entry(Tree& tree, const Entry& entry) {
  tree.catalog().erase_entry(entry.parent, entry.name);
  touch_parent(tree, entry, -1);
}

void delete_link(Tree& tree, const Entry& entry) {
  tree.drop_link(entry.inode, tree.inode(entry.inode));
  remove_entry(tree, entry);
}

}  // namespace strewfs
