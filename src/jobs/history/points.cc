#include "jobs/history/points.h"

#include <fmt/chrono.h>

#include "jobs/history/snapshots.h"

namespace strewfs {
namespace {

using std::chrono::seconds;

// Every commit lists the runs of all points. So however short `every` is, a day has a thousand
// points at most: this many, and as many again at the wider distance.
constexpr std::ptrdiff_t kManyPointsInADay = 500;
constexpr Duration kEveryAmongManyPoints = std::chrono::minutes(3);

constexpr Duration kLongestThinningPause = std::chrono::hours(1);
constexpr Duration kPauseAfterFailedPoint = seconds(15);

std::string point_name(Timestamp time) {
  return fmt::format("{:%Y-%m-%dT%H%M%S}Z", fmt::gmtime(time.seconds));
}

// As a double, since a clock may be wrong by more than a Duration holds.
std::chrono::duration<double> time_between(Timestamp earlier, Timestamp later) {
  const auto in_seconds = [](Timestamp time) {
    return static_cast<double>(time.seconds) + (time.nanoseconds / 1e9);
  };
  return std::chrono::duration<double>(in_seconds(later) - in_seconds(earlier));
}

}  // namespace

PointKeeper::PointKeeper(Metadata& metadata, const HistoryConfig& history)
    : history_(history), retention_clock_(metadata.clock(), *metadata.view()) {}

bool PointKeeper::is_point_due(const Commit& head, Timestamp now) const {
  if (!history_.is_on() || head.last_file_change == CommitId() ||
      std::ranges::count(points_, head.last_file_change, &Snapshot::last_file_change) > 0) {
    return false;
  }
  if (points_.empty() || now < points_.back().time) return true;
  const auto is_recent = [&](const Snapshot& point) {
    return time_between(point.time, now) < std::chrono::hours(24);
  };
  const bool are_many = std::ranges::count_if(points_, is_recent) >= kManyPointsInADay;
  return time_between(points_.back().time, now) >=
         std::max(history_.every, are_many ? kEveryAmongManyPoints : Duration());
}

PointKeeper::Work PointKeeper::plan(Metadata& metadata) {
  const Commit head = metadata.head();
  if (std::exchange(points_read_at_, head.last_change) != head.last_change) {
    points_ = points_of(*metadata.view());
  }
  Work work{.takes_point = is_point_due(head, metadata.clock().calendar())};
  // A point of a new, empty volume would only put off the first that is of use.
  if (work.takes_point && points_.empty()) {
    work.takes_point = metadata.view()->counters().inodes > 1;
  }
  const Timestamp trusted = retention_clock_.read();
  if (metadata.clock().now() >= next_thinning_) {
    work.expired = find_expired(points_, history_.keep, trusted);
  }
  return work;
}

bool PointKeeper::is_due(Metadata& metadata, bool is_idle) {
  const Work work = plan(metadata);
  return metadata.clock().now() >= next_try_ &&
         (work.takes_point || (!is_idle && !work.expired.empty()));
}

void PointKeeper::tend(MetadataWriter& metadata, const Progress& progress) {
  const Work work = plan(metadata);
  if (!work.takes_point && work.expired.empty()) return;
  const Instant start = metadata.clock().now();
  next_try_ = start + std::min(history_.every, kPauseAfterFailedPoint);
  points_read_at_.reset();
  if (work.takes_point) {
    PinnedCommit pinned = pin_head(metadata, progress);
    pinned.snapshot.name = unused_snapshot_name(metadata, point_name(pinned.snapshot.time));
    pinned.snapshot.origin = Snapshot::Origin::kPoint;
    retention_clock_.record(*metadata.begin_job());
    store_pinned(metadata, std::move(pinned));
  }
  if (!work.expired.empty()) {
    retention_clock_.record(*metadata.begin_job());
    drop_points(metadata, work.expired);
    next_thinning_ = start + std::min(history_.keep / 4, kLongestThinningPause);
  }
  next_try_ = start;
}

Snapshot keep_for_undoing(MetadataWriter& metadata) {
  const Progress unheard = [](const std::string&) {};
  const std::string name =
      unused_snapshot_name(metadata, "before-restore-" + point_name(metadata.clock().calendar()));
  if (!recorded_history(*metadata.view()).is_on()) return create_snapshot(metadata, unheard, name);
  metadata.commit();
  PinnedCommit pinned = pin_head(metadata, unheard);
  pinned.snapshot.name = name;
  pinned.snapshot.origin = Snapshot::Origin::kUndo;
  return store_pinned(metadata, std::move(pinned));
}

void renew_newest_point(MetadataWriter& metadata, const Progress& progress) {
  const std::vector<Snapshot> points = points_of(*metadata.view());
  if (points.empty() || points.back().last_file_change != metadata.head().last_file_change) return;
  const Snapshot& newest = points.back();
  PinnedCommit pinned = pin_head(metadata, progress);
  if (pinned.snapshot.last_file_change == newest.last_file_change) {
    pinned.snapshot.name = newest.name;
    pinned.snapshot.origin = newest.origin;
    store_pinned(metadata, std::move(pinned));
  }
  drop_unused_trees(metadata);
}

void drop_points(MetadataWriter& metadata, const std::vector<std::string>& names) {
  for (const std::string& name : names) erase_snapshot(*metadata.begin_job(), name);
  drop_unused_trees(metadata);
}

}  // namespace strewfs
