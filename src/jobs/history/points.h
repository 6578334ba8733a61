#pragma once

#include "jobs/history/retention.h"
#include "jobs/metadata.h"
#include "jobs/progress.h"

// History: snapshots that a writer takes and drops by itself, called *points*.
namespace strewfs {

// Takes a point when files have changed and the last point is `every` old, and drops those that
// have expired (retention.h). Used by one job at a time.
class PointKeeper {
 public:
  PointKeeper(Metadata& metadata, const HistoryConfig& history);

  // Before an unmount, a change need not wait for `every`.
  enum class Occasion : bool { kAny, kClosing };

  // These two ask no backend.
  bool is_point_due(Metadata& metadata, Occasion occasion = Occasion::kAny);
  std::vector<std::string> find_points_to_drop(Metadata& metadata);

  void take_point(MetadataWriter& metadata, const Progress& progress);
  void drop_expired(MetadataWriter& metadata);

 private:
  void read_points(Metadata& metadata);

  const HistoryConfig history_;
  RetentionClock retention_clock_;
  std::vector<Snapshot> points_;
  std::optional<CommitId> points_read_at_;
  Instant next_try_ = Instant::min();
  Instant next_thinning_ = Instant::min();
};

// Keeps all changes made before the call, so that what follows can be undone: as a point if the
// volume keeps history, and else as a snapshot.
Snapshot keep_for_undoing(MetadataWriter& metadata);

// For a job that has moved the bytes of files. If the newest point has today's files, it follows
// them: else it would hold the old stripes for as long as no file changes.
void renew_newest_point(MetadataWriter& metadata, const Progress& progress);

// Their space is freed by the next gc.
void drop_points(MetadataWriter& metadata, const std::vector<std::string>& names);

}  // namespace strewfs
