#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "daemon/committer.h"
#include "daemon/open_volume.h"
#include "daemon/role.h"
#include "daemon/spool.h"
#include "maintenance/site.h"

namespace strewfs {

// The one process that changes a volume.
class Writer final : public Role {
 public:
  // Takes the lease, loads the catalog and opens an epoch. The state directory must be locked.
  Writer(OpenVolume& open, const OpenOptions& options, Fetcher& fetcher, VfsHost& host);

  Vfs& vfs() override { return *vfs_; }
  Commit head() override { return log_.head(); }
  PolicySet policies() override;
  std::vector<Chore> chores() override;
  void commit() override;
  bool refresh() override { return false; }
  std::uint64_t pending_bytes() override { return uploader_.pending_bytes(); }
  std::vector<std::string> problems() override;
  void drain() override;
  void close() override;

  // None is closed while a state that may refer to its shares waits to become a snapshot.
  Epoch first_open_epoch() const { return has_other_states() ? Epoch::kNone : log_.first_epoch(); }
  bool other_state_needs(const ObjectName& share) const;
  // Whether commits can go out, as far as is known.
  bool can_store() const;
  // Waits for the online members that the commits so far did not wait for.
  void settle();
  // Adds what only the writer has.
  Worksite equip(Site site, Fetcher& fetcher);

  // These are for a maintenance job.

  // Records them, and writes under them from now on. The caller has checked and bound them.
  void adopt_policies(const PolicySet& policies);
  // Rival histories, and spools that no longer fit, become snapshots.
  bool has_other_states() const { return rival_count_ > 0 || has_unsent_; }
  void keep_other_states(const Worksite& site);

 private:
  PolicySet choose_policies(const Roster& roster, const OpenOptions& options);
  void commit(Duration patience);
  void commit_if_due();
  void keep_lease();
  void keep_log();
  void catch_up_members();

  OpenVolume& open_;
  Replicas& replicas_;
  LogWriter log_;
  Uploader uploader_;
  Spool spool_;
  std::mutex policies_mutex_;
  PolicySet policies_;
  std::unique_ptr<Vfs> vfs_;
  std::unique_ptr<Committer> committer_;
  std::atomic<bool> spool_is_pending_ = false;
  std::atomic<bool> has_unsent_ = false;
  std::optional<NameSet> shares_of_unsent_;

  std::mutex upkeep_;  // guards the log's upkeep, and what follows
  bool trim_is_due_ = true;
  std::string caught_up_with_;
  std::atomic<std::size_t> rival_count_ = 0;
};

}  // namespace strewfs
