#include "jobs/history/points.h"

#include <fmt/chrono.h>

#include "jobs/history/snapshots.h"
#include "stripe/write/placement.h"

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

// A point must not take the room that is kept for freeing space.
bool is_volume_full(Metadata& metadata) {
  const PolicySet policies = metadata.policies();
  const auto is_full = [](const auto& member) { return member->report().full; };
  const auto has_room = [&](const DirectoryRule& rule) {
    return storable_bytes(metadata.members(), policies.policy_for(rule.path).stripe_spec()) > 0;
  };
  return std::ranges::any_of(metadata.members().list(), is_full) &&
         std::ranges::none_of(policies.rules, has_room);
}

}  // namespace

PointKeeper::PointKeeper(Metadata& metadata, const HistoryConfig& history)
    : history_(history), retention_clock_(metadata.clock(), *metadata.view()) {}

void PointKeeper::read_points(Metadata& metadata) {
  const CommitId last_change = metadata.head().last_change;
  if (std::exchange(points_read_at_, last_change) != last_change) {
    points_ = points_of(*metadata.view());
  }
}

bool PointKeeper::is_point_due(Metadata& metadata, Occasion occasion) {
  if (!history_.is_on() || metadata.clock().now() < next_try_) return false;
  read_points(metadata);
  const CommitId files = metadata.head().last_file_change;
  if (files == CommitId() || std::ranges::count(points_, files, &Snapshot::last_file_change) > 0 ||
      is_volume_full(metadata)) {
    return false;
  }
  // A point of a new, empty volume would only put off the first that is of use.
  if (points_.empty()) return metadata.view()->counters().inodes > 1;

  const Timestamp now = metadata.clock().calendar();
  const auto is_recent = [&](const Snapshot& point) {
    return std::chrono::abs(time_between(point.time, now)) < std::chrono::hours(24);
  };
  Duration distance = occasion == Occasion::kClosing ? Duration() : history_.every;
  if (std::ranges::count_if(points_, is_recent) >= kManyPointsInADay) {
    distance = std::max(distance, kEveryAmongManyPoints);
  }
  return std::chrono::abs(time_between(points_.back().time, now)) >= distance;
}

std::vector<std::string> PointKeeper::find_points_to_drop(Metadata& metadata) {
  const Timestamp trusted = retention_clock_.read();
  if (metadata.clock().now() < next_thinning_) return {};
  read_points(metadata);
  return find_expired(points_, history_.keep, trusted);
}

void PointKeeper::take_point(MetadataWriter& metadata, const Progress& progress) {
  next_try_ = metadata.clock().now() + std::min(history_.every, kPauseAfterFailedPoint);
  points_read_at_.reset();
  PinnedCommit pinned = pin_head(metadata, progress);
  pinned.snapshot.name = unused_snapshot_name(metadata, point_name(pinned.snapshot.time));
  pinned.snapshot.origin = Snapshot::Origin::kPoint;
  retention_clock_.read();
  retention_clock_.record(*metadata.begin_job());
  store_pinned(metadata, std::move(pinned));
  next_try_ = Instant::min();
}

void PointKeeper::drop_expired(MetadataWriter& metadata) {
  next_thinning_ = Instant::min();
  const std::vector<std::string> names = find_points_to_drop(metadata);
  if (names.empty()) return;
  next_thinning_ = metadata.clock().now() + std::min(history_.keep / 4, kLongestThinningPause);
  points_read_at_.reset();
  retention_clock_.record(*metadata.begin_job());
  drop_points(metadata, names);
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
