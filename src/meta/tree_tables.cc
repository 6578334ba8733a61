// The catalog's inodes, directory entries and extended attributes.

#include "base/wire.h"
#include "meta/catalog.h"
#include "meta/database.h"

namespace strewfs {
namespace {

Entry to_entry(const Record& record) {
  auto entry = from_wire<Entry>(record.content());
  entry.parent = InodeId{key_number(record.key, 0)};
  entry.name = key_name(record.key, 1);
  return entry;
}

}  // namespace

std::optional<Inode> Catalog::inode(InodeId id) {
  const auto value = get(make_key(Table::kInode, id));
  return value ? std::optional(from_wire<Inode>(*value)) : std::nullopt;
}

InodeId Catalog::add_inode(const Inode& inode) {
  const InodeId id = changed_counters().inodes++ == 0 ? InodeId::kRoot : InodeId{next_number()};
  put_inode(id, inode);
  return id;
}

void Catalog::put_inode(InodeId id, const Inode& inode) {
  change(make_key(Table::kInode, id), to_wire(inode));
}

void Catalog::erase_inode(InodeId id) {
  unmap(id, {0, UINT64_MAX});
  for (const std::string& name : xattr_names(id)) erase_xattr(id, name);
  change(make_key(Table::kInode, id), std::nullopt);
  --changed_counters().inodes;
}

std::vector<InodeId> Catalog::inodes_without_links() {
  write_changed_inodes();
  const std::string alias = make_key(Table::kInode);
  std::vector<InodeId> ids;
  for (const Record& record :
       database_->scan(Database::By::kTarget, alias, end_of_prefix(alias), kAll)) {
    ids.push_back(InodeId{key_number(record.key, 0)});
  }
  return ids;
}

std::optional<Entry> Catalog::entry(InodeId parent, std::string_view name) {
  Record record{make_key(Table::kEntry, parent, name)};
  record.value = get(record.key);
  return record.value ? std::optional(to_entry(record)) : std::nullopt;
}

std::uint64_t Catalog::next_position() {
  return next_number();
}

void Catalog::put_entry(const Entry& entry) {
  change(make_key(Table::kEntry, entry.parent, entry.name), to_wire(entry));
}

void Catalog::erase_entry(InodeId parent, std::string_view name) {
  change(make_key(Table::kEntry, parent, name), std::nullopt);
}

std::vector<Entry> Catalog::entries(InodeId parent, std::uint64_t after_position,
                                    std::size_t limit) {
  std::vector<Entry> entries;
  for (const Record& record :
       database_->scan(Database::By::kOrder, make_key(Table::kEntry, parent, after_position + 1),
                       end_of_prefix(make_key(Table::kEntry, parent)), limit)) {
    entries.push_back(to_entry(record));
  }
  return entries;
}

std::vector<Entry> Catalog::entries_of(InodeId id, std::size_t limit) {
  const std::string alias = make_key(Table::kEntry, id);
  std::vector<Entry> entries;
  for (const Record& record :
       database_->scan(Database::By::kTarget, alias, end_of_prefix(alias), limit)) {
    entries.push_back(to_entry(record));
  }
  return entries;
}

std::optional<Entry> Catalog::entry_of(InodeId id) {
  std::vector<Entry> found = entries_of(id, 1);
  return found.empty() ? std::nullopt : std::optional(std::move(found.front()));
}

std::optional<std::string> Catalog::path_of(InodeId id) {
  std::string path;
  while (id != InodeId::kRoot) {
    const std::optional<Entry> entry = entry_of(id);
    if (!entry) return std::nullopt;
    path.insert(0, "/" + entry->name);
    id = entry->parent;
  }
  return path.empty() ? "/" : path;
}

std::optional<std::string> Catalog::xattr(InodeId id, std::string_view name) {
  return get(make_key(Table::kXattr, id, name));
}

std::vector<std::string> Catalog::xattr_names(InodeId id) {
  std::vector<std::string> names;
  for (const Record& record : scan(make_key(Table::kXattr, id), "", kAll)) {
    names.emplace_back(key_name(record.key, 1));
  }
  return names;
}

void Catalog::put_xattr(InodeId id, std::string_view name, std::string_view value) {
  change(make_key(Table::kXattr, id, name), std::string(value));
}

void Catalog::erase_xattr(InodeId id, std::string_view name) {
  change(make_key(Table::kXattr, id, name), std::nullopt);
}

}  // namespace strewfs
