#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "daemon/open_volume.h"
#include "daemon/role.h"

namespace strewfs {

// A process that writes nothing to the backends, and follows the writer's commits.
class Reader final : public Role {
 public:
  // `reason` says why it is not the writer, if it was asked to be.
  Reader(OpenVolume& open, const OpenOptions& options, Head head, std::string reason,
         Fetcher& fetcher, VfsHost& host);

  Vfs& vfs() override { return *vfs_; }
  Commit head() override;
  PolicySet policies() override { return policies_; }
  std::vector<Chore> chores() override;
  void commit() override {}
  bool refresh() override;
  std::uint64_t pending_bytes() override { return 0; }
  std::vector<std::string> problems() override;
  void drain() override {}
  void close() override {}

 private:
  void load(Head head, bool accept_rollback);
  void load_snapshot(const Commit& head);
  void admit_newcomers(const Roster& roster);
  void take_in(const Commit& commit, const std::optional<std::vector<Run>>& runs);
  void arrive_at(const Head& head);

  OpenVolume& open_;
  Replicas& replicas_;
  const std::string reason_;
  const std::string snapshot_name_;
  std::optional<Run> snapshot_;  // the tree that is shown in place of the head's
  bool has_rivals_ = false;      // when it was opened
  Uploader uploader_;
  PolicySet policies_;
  std::unique_ptr<Vfs> vfs_;
  std::mutex following_;  // guards the next two
  CommitId confirmed_;    // the newest commit that was seen on a quorum
  CommitId required_;     // the last change up to that: no history without it is followed
  std::atomic<bool> is_rolled_back_ = false;
  std::mutex mutex_;
  Commit head_;
};

}  // namespace strewfs
