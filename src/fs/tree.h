#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "fs/policy_rules.h"
#include "fs/vfs.h"

namespace strewfs {

// What the operations share, under one mutex. The mutex is never held while waiting for a backend
// or the host. Unless it says otherwise, a method needs the lock.
class Tree {
 public:
  using Lock = std::unique_lock<std::mutex>;

  // It starts read-only.
  Tree(Catalog& catalog, Uploader& uploader, VfsHost& host, VfsOptions options);

  bool read_only() const { return read_only_; }  // needs no lock
  // As Vfs::start_writing. If `prepare` throws, every change is refused from then on.
  void start_writing(const std::function<void()>& prepare);

  [[nodiscard]] Lock lock() { return Lock(mutex_); }
  // Refuses if changes are not taken, and commits first if too many are waiting.
  [[nodiscard]] Lock lock_to_change(ChangeKind kind = ChangeKind::kAny);
  // Returns once every change so far is committed. Call it without the lock.
  void commit();

  // These need no lock, though using the catalog and the packer does.
  Catalog& catalog() { return catalog_; }
  Packer& packer() { return packer_; }
  VfsHost& host() { return host_; }
  const VfsOptions& options() const { return options_; }
  Timestamp now() const { return options_.runtime.clock.calendar(); }

  // ESTALE if it is gone; the last two also refuse any other type.
  Inode inode(InodeId id);
  Inode directory(InodeId id);
  Inode regular_file(InodeId id);

  // Lookups: an inode outlives its last link until each is taken back.
  void hold(InodeId id) { ++held_[id].lookups; }
  void release(InodeId id, std::uint64_t lookups);
  bool is_held(InodeId id) const { return id == InodeId::kRoot || held_.contains(id); }
  std::vector<InodeId> held_inodes() const;
  // Call it while the entry of the link is still there.
  void drop_link(InodeId id, Inode inode);

  const PolicySet& policies() const { return policies_.back(); }
  void set_policies(PolicySet policies);
  PolicyRules& rules() { return rules_; }
  // The policy that new bytes of the file are written under.
  const Policy& policy_of(InodeId file);

  void refuse_changes(std::optional<Error> error) { refusal_ = std::move(error); }
  // Call it before changing the catalog, so that `changed_since` is right.
  void expect_change();
  std::optional<Instant> changed_since();
  void cut();

 private:
  struct Held {
    std::uint64_t lookups = 0;
    const Policy* policy = nullptr;  // once it was asked for
    bool is_deleted = false;
  };

  Inode new_root() const;
  bool has_new_changes() const;
  bool is_over_budget(ChangeKind kind) const;

  std::mutex mutex_;
  Catalog& catalog_;
  VfsHost& host_;
  const VfsOptions options_;
  std::atomic<bool> read_only_ = true;
  Packer packer_;
  std::deque<PolicySet> policies_;  // earlier ones stay, for the writes that are under way
  PolicyRules rules_;
  std::unordered_map<InodeId, Held> held_;
  std::optional<Error> refusal_;
  std::optional<Instant> changed_since_;
  std::uint64_t excused_bytes_ = 0;  // of the branch, that deletions may add to though it is stuck
};

Stat stat_of(InodeId id, const Inode& inode);

}  // namespace strewfs
