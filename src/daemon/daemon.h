#pragma once

#include <memory>
#include <vector>

#include "daemon/open_volume.h"
#include "daemon/role.h"
#include "daemon/status.h"
#include "daemon/timer.h"

namespace strewfs {

// A running volume, mounted or not. Destroying it without `close` is a crash. Thread-safe.
class Daemon final : private VfsHost {
 public:
  Daemon(Config config, const OpenOptions& options, const Environment& environment = {});

  const Config& config() const { return open_.config; }
  const Members& members() const { return open_.members; }
  Vfs& vfs() { return role_->vfs(); }
  bool read_only() const { return read_only_; }

  // Starts the background work: commits, the lease, upkeep, and watching the backends.
  void start_timers();
  // Does each part of it once instead, on this thread.
  void run_chores();

  void commit() override { role_->commit(); }
  // Takes a short look at the backends first.
  Status status();
  // The last call. Commits what is left, or spools it and throws.
  void close();

 private:
  Space space() override;
  bool refresh() override { return role_->refresh(); }
  void choose_role(const OpenOptions& options);
  Head first_look();

  OpenVolume open_;
  Fetcher fetcher_;
  bool read_only_ = true;
  std::unique_ptr<Role> role_;
  std::vector<std::unique_ptr<Timer>> timers_;
};

}  // namespace strewfs
