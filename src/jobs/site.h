#pragma once

#include <functional>
#include <mutex>
#include <string>

#include "config/config.h"
#include "fs/vfs.h"
#include "jobs/damage.h"
#include "log/log_writer.h"
#include "volume/volume.h"

// What the daemon lends to a maintenance job. One job runs at a time, so stripes are condemned,
// encoded anew or held by a new snapshot only when the job itself does so. Files go on changing.
namespace strewfs {

// Is told how far a job has come, between any two steps. It throws to end the job there.
using Progress = std::function<void(const std::string&)>;

// For a job that only looks. The process may be a reader.
struct Site {
  const Config& config;
  Volume& volume;
  const StoreOptions& store;
  Vfs& vfs;
  Damage& damage;
  PolicySet policies;
  std::function<Commit()> head;
  // A reader takes in the newest commit. True if anything changed.
  std::function<bool()> refresh;
  // Epochs below it are closed. For a reader: those that would be, if it became the writer.
  // kNone while an unsent spool or another history waits to become a snapshot.
  Epoch first_open_epoch{};
  // Whether such a state may refer to a share.
  std::function<bool(const ObjectName&)> other_state_needs;
  Progress progress;

  Clock& clock() const { return store.runtime.clock; }
  Replicas& replicas() const { return volume.replicas(); }
};

// For a job that changes the volume.
struct Worksite : Site {
  Uploader& uploader;
  Fetcher& fetcher;
  LogWriter& log;
  // Held around the functions of log/log_upkeep.h.
  std::mutex& log_upkeep;
  // Returns once every change made before the call is acknowledged.
  std::function<void()> commit;
  // The same for the job's own changes, which need not wait for the user's data. Moved extents of a
  // file that the user has changed since its last commit are not among them.
  std::function<void()> commit_own;

  // As `commit`, but the user's changes may stay behind for lack of space. Returns that lack.
  std::optional<Error> commit_what_fits() const {
    try {
      commit();
      return std::nullopt;
    } catch (const Error& error) {
      if (error.fault() != Fault::kFull) throw;
      commit_own();
      return error;
    }
  }

  // Keeps a long job's changes within the memory budget.
  void commit_if_heavy() const {
    const bool heavy = vfs.lock().catalog.branch().ready_bytes() > config.memory_bytes / 32;
    if (heavy) commit_own();
  }
};

}  // namespace strewfs
