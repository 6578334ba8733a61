#include "fs/open_files.h"

#include "base/log.h"
#include "fs/directory.h"
#include "fs/tree.h"

namespace strewfs {
namespace {

constexpr Duration kLongestWaitForRelease = std::chrono::milliseconds(100);

// Moves the bytes of one file to another, which must be empty. The caller stores both inodes.
void move_contents(Catalog& catalog, InodeId from_id, Inode& from, InodeId to_id, Inode& to) {
  catalog.move_extents(from_id, to_id);
  to.size_bytes = std::exchange(from.size_bytes, 0);
  to.mapped_bytes = std::exchange(from.mapped_bytes, 0);
  to.modified = from.modified;
}

// An empty inode with the owner and permissions of `model`.
Inode empty_inode_like(Inode model, std::uint32_t links) {
  model.mode &= ~(S_ISUID | S_ISGID);
  model.links = links;
  model.size_bytes = model.mapped_bytes = 0;
  return model;
}

std::string free_partial_name(Catalog& catalog, const Entry& entry) {
  for (int number = 1;; ++number) {
    const std::string suffix = fmt::format(".{}.strewfs-partial", number);
    std::string name = entry.name.substr(0, kMaxNameBytes - suffix.size()) + suffix;
    if (!catalog.entry(entry.parent, name)) return name;
  }
}

}  // namespace

HandleId OpenFiles::open_for_writing(InodeId id) {
  if (tree_.read_only()) refuse(EROFS);
  const UserTransaction transaction = tree_.begin();
  const HandleId handle{++last_handle_};
  handles_.emplace(handle, OpenFile{id});
  tree_.hold(id);
  return handle;
}

void OpenFiles::admit_overwrite(InodeId id) {
  UserTransaction transaction = tree_.begin_change();
  if (tree_.regular_file(id).size_bytes == 0) return;
  const Policy& policy = tree_.policy_of(id);
  transaction.end();
  tree_.packer().admit(policy, kBlockBytes);
}

void OpenFiles::release(HandleId handle) noexcept {
  try {
    const UserTransaction transaction = tree_.begin();
    const auto open = handles_.extract(handle);
    if (open.empty()) return;
    const InodeId id = open.mapped().id;
    if (const auto found = overwrites_.find(id);
        found != overwrites_.end() && found->second.handle == handle) {
      if (found->second.is_failing()) undo(id, found->second.old_contents);
      end_overwrite(id);
    }
    tree_.release(id, 1);
  } catch (const std::exception& failure) {
    log::error("cannot finish closing a file: {}", failure.what());
  }
}

void OpenFiles::release_all() {
  UserTransaction transaction = tree_.begin();
  const auto handles = handles_;
  transaction.end();
  for (const auto& [handle, file] : handles) release(handle);
}

void OpenFiles::abandon_overwrites() {
  UserTransaction transaction = tree_.begin();
  Clock& clock = tree_.options().runtime.clock;
  const Instant deadline = clock.now() + 3 * kLongestWaitForRelease;
  while (!overwrites_.empty() && clock.now() < deadline) {
    transaction.wait_until(overwrite_ended_, deadline);
  }
  for (const InodeId id : overwrites()) {
    undo(id, old_contents_of(id));
    end_overwrite(id);
  }
}

void OpenFiles::await_undoing(InodeId id) {
  UserTransaction transaction = tree_.begin();
  const auto is_failing = [&] {
    const auto found = overwrites_.find(id);
    return found != overwrites_.end() && found->second.is_failing();
  };
  if (!is_failing()) return;
  Clock& clock = tree_.options().runtime.clock;
  const Instant deadline = clock.now() + kLongestWaitForRelease;
  while (is_failing() && clock.now() < deadline) transaction.wait_until(overwrite_ended_, deadline);
}

// A database empties its journal through a handle that has written to it. Bringing such a journal
// back would undo a finished transaction, so only a handle's first change begins an overwrite.
void OpenFiles::note_truncation(HandleId handle, InodeId id, Inode& inode,
                                std::uint64_t size_bytes) {
  const auto open = handles_.find(handle);
  const bool is_first = open != handles_.end() && !std::exchange(open->second.has_changed, true);
  if (size_bytes > 0) return;
  if (const auto found = overwrites_.find(id); found != overwrites_.end()) {
    Overwrite& overwrite = found->second;
    const bool is_unfinished = overwrite.is_failing() || inode.size_bytes == 0;
    if (is_unfinished && handle == overwrite.handle) return;  // it clears away what it wrote
    if (is_unfinished && is_first) {                          // another try takes over
      overwrite = {handle, overwrite.old_contents};
      return;
    }
    end_overwrite(id);
  }
  if (!is_first || inode.size_bytes == 0) return;
  Catalog& catalog = tree_.catalog();
  Inode old = empty_inode_like(inode, 0);
  const InodeId old_id = catalog.add_inode(old);
  move_contents(catalog, id, inode, old_id, old);
  catalog.put_inode(old_id, old);
  overwrites_.emplace(id, Overwrite{handle, old_id});
}

void OpenFiles::note_write(HandleId handle, InodeId id) {
  if (const auto open = handles_.find(handle); open != handles_.end()) {
    open->second.has_changed = true;
  }
  if (const auto found = overwrites_.find(id); found != overwrites_.end()) {
    found->second.write_failed = false;
  }
}

void OpenFiles::note_refused_write(InodeId id) {
  if (const auto found = overwrites_.find(id); found != overwrites_.end()) {
    found->second.write_failed = true;
  }
}

InodeId OpenFiles::old_contents_of(InodeId id) const {
  const auto found = overwrites_.find(id);
  return found == overwrites_.end() ? InodeId::kNone : found->second.old_contents;
}

void OpenFiles::note_sync(InodeId id, InodeId old_contents) {
  const auto found = overwrites_.find(id);
  if (found == overwrites_.end() || found->second.old_contents != old_contents) return;
  found->second.sync_failed = false;
  if (!found->second.write_failed) end_overwrite(id);
}

void OpenFiles::note_failed_sync(InodeId id) {
  if (const auto found = overwrites_.find(id); found != overwrites_.end()) {
    found->second.sync_failed = true;
  }
}

std::set<InodeId> OpenFiles::overwrites() const {
  std::set<InodeId> files;
  for (const auto& [id, overwrite] : overwrites_) files.insert(id);
  return files;
}

void OpenFiles::end_overwrite(InodeId id) {
  tree_.catalog().erase_inode(overwrites_.extract(id).mapped().old_contents);
  overwrite_ended_.notify_all();
}

void OpenFiles::undo(InodeId id, InodeId old_contents) {
  Catalog& catalog = tree_.catalog();
  Inode inode = tree_.inode(id);
  if (inode.links == 0) return;
  Stale stale{.inodes = {id}};
  if (inode.mapped_bytes > 0) keep_beside(id, inode, stale);
  Inode old = tree_.inode(old_contents);
  move_contents(catalog, old_contents, old, id, inode);
  inode.changed = tree_.now();
  catalog.put_inode(id, inode);
  follower_.announce(std::move(stale));
  log::warning("inode {} could not be overwritten, and has its old contents again",
               static_cast<std::uint64_t>(id));
}

void OpenFiles::keep_beside(InodeId id, Inode& inode, Stale& stale) {
  Catalog& catalog = tree_.catalog();
  Entry entry = catalog.entry_of(id).value_or(Entry{.parent = InodeId::kRoot, .type = S_IFREG});
  Inode partial = empty_inode_like(inode, 1);
  entry.name = free_partial_name(catalog, entry);
  entry.inode = catalog.add_inode(partial);
  entry.position = catalog.next_position();
  move_contents(catalog, id, inode, entry.inode, partial);
  catalog.put_inode(entry.inode, partial);
  add_entry(tree_, entry);
  stale.inodes.push_back(entry.parent);
  stale.names.emplace_back(entry.parent, entry.name);
}

}  // namespace strewfs
