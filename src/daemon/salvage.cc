#include "daemon/salvage.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <ranges>
#include <set>

#include "base/wire.h"
#include "merge/conflict.h"
#include "meta/changes.h"

namespace strewfs {
namespace {

class Salvage {
 public:
  Salvage(Catalog& present, Catalog& saved) : present_(present), saved_(saved) {
    copies_[InodeId::kRoot] = saved_.add_inode(directory(InodeId::kRoot));
  }

  // `written` are those of its extents that are among the changes.
  void save(InodeId id, Inode inode, const std::vector<Extent>& written,
            const std::set<InodeId>& whole_files) {
    if (S_ISDIR(inode.mode)) {
      save_directory(id);
      return;
    }
    const bool is_whole = whole_files.contains(id);
    const std::optional<Entry> entry = present_.entry_of(id);
    const bool is_partial = !is_whole || (entry && is_split(*entry, whole_files));
    const InodeId parent = save_directory(entry ? entry->parent : InodeId::kRoot);
    inode.links = 1;
    inode.mapped_bytes = 0;
    const InodeId copy = add(id, inode, parent, is_partial ? ".partial" : "");

    const Range whole{0, inode.size_bytes};
    const auto map = [&](Extent extent) {
      extent.inode = copy;
      saved_.put_stripe(extent.stripe, *present_.stripe(extent.stripe));
      inode.mapped_bytes += extent.size - saved_.map(extent);
    };
    if (!is_whole) {
      for (const Extent& extent : present_.extents(id, whole)) map(extent.clip(whole));
    }
    for (const Extent& extent : written) map(extent);
    saved_.put_inode(copy, inode);
  }

 private:
  // Whether it belongs to a database of which some file is not saved whole.
  bool is_split(const Entry& entry, const std::set<InodeId>& whole_files) const {
    return S_ISREG(entry.type) && std::ranges::any_of(kCompanionSuffixes, [&](auto suffix) {
             const std::optional<Entry> member = present_.entry(
                 entry.parent, std::string(database_name(entry.name)).append(suffix));
             return member ? S_ISREG(member->type) && !whole_files.contains(member->inode)
                           : suffix.empty();
           });
  }

  Inode directory(InodeId id) {
    Inode inode = present_.inode(id).value_or(Inode{.mode = S_IFDIR | 0700});
    inode.links = 2;
    return inode;
  }

  // Returns its copy. The moves of two writers can together make a cycle, which is cut.
  InodeId save_directory(InodeId id) {
    std::vector<InodeId> lacking;
    std::set<InodeId> seen;
    while (!copies_.contains(id) && seen.insert(id).second) {
      lacking.push_back(id);
      const std::optional<Entry> entry = present_.entry_of(id);
      id = entry ? entry->parent : InodeId::kRoot;
    }
    InodeId parent = copies_.contains(id) ? copies_[id] : InodeId::kRoot;
    for (const InodeId child : std::views::reverse(lacking)) {
      Inode above = *saved_.inode(parent);
      ++above.links;
      saved_.put_inode(parent, above);
      parent = copies_[child] = add(child, directory(child), parent, "");
    }
    return parent;
  }

  InodeId add(InodeId id, const Inode& inode, InodeId parent, std::string_view suffix) {
    const std::optional<Entry> entry = present_.entry_of(id);
    std::string name = entry ? fmt::format("{}{}", entry->name, suffix) : "";
    for (auto number = static_cast<std::uint64_t>(id);
         name.empty() || name.size() > NAME_MAX || saved_.entry(parent, name); ++number) {
      name = fmt::format("inode-{}{}", number, suffix);
    }
    const InodeId copy = saved_.add_inode(inode);
    saved_.put_entry({parent, name, copy, saved_.next_position(), inode.mode & S_IFMT});
    for (const std::string& attribute : present_.xattr_names(id)) {
      saved_.put_xattr(copy, attribute, *present_.xattr(id, attribute));
    }
    return copy;
  }

  Catalog& present_;
  Catalog& saved_;
  std::map<InodeId, InodeId> copies_;  // of the directories
};

}  // namespace

std::unique_ptr<Catalog> salvage(const Changes& changes, Catalog& present) {
  std::map<InodeId, std::vector<Extent>> written;
  for (const auto& [key, value] : changes) {  // in key order, so the stripes come first
    const Table table = table_of(key);
    if (table == Table::kExtent && value) {
      auto extent = from_wire<Extent>(*value);
      extent.offset = key_number(key, 1);
      if (present.stripe(extent.stripe)) written[InodeId{key_number(key, 0)}].push_back(extent);
    } else if (table == Table::kStripe ? value.has_value() : table != Table::kExtent) {
      present.load({key, value});
    }
  }

  std::map<InodeId, Inode> files;
  std::set<InodeId> whole_files;
  for (const auto& [key, value] : table_in(changes, Table::kInode)) {
    const InodeId id{key_number(key, 0)};
    const Inode inode = value ? from_wire<Inode>(*value) : Inode();
    if (!value || inode.links == 0) continue;
    files.emplace(id, inode);
    std::uint64_t written_bytes = 0;
    for (const Extent& extent : written[id]) written_bytes += extent.size;
    if (written_bytes == inode.mapped_bytes) whole_files.insert(id);
  }

  std::unique_ptr<Catalog> saved = present.make_scratch();
  Salvage salvage(present, *saved);
  for (const auto& [id, inode] : files) salvage.save(id, inode, written[id], whole_files);
  saved->take_changes();  // that writes the counters
  return saved;
}

}  // namespace strewfs
