#include "jobs/history/restore.h"

#include "base/text.h"
#include "fs/history_nodes.h"
#include "jobs/history/points.h"
#include "jobs/history/snapshots.h"
#include "jobs/history/tree_views.h"

namespace strewfs {
namespace {

constexpr int kMaxTriesToReplace = 3;

Snapshot find_state_at(Metadata& metadata, Timestamp at) {
  // Reports give times to the second, and people type those back.
  if (at.nanoseconds == 0) at.nanoseconds = 999'999'999;
  std::vector<Snapshot> states = all_snapshots(*metadata.view());
  std::erase_if(states, [](const Snapshot& state) {
    return state.is_other_state() || state.origin == Snapshot::Origin::kForkPoint;
  });
  if (states.empty()) {
    fail(Fault::kFailed,
         "the volume has no snapshot and no history; `history: 30d` in its config keeps one");
  }
  const auto later = std::ranges::upper_bound(states, at, {}, &Snapshot::time);
  if (later == states.begin()) {
    fail(Fault::kFailed, "nothing is kept from {} or before; the oldest state is from {}",
         format_time(at.seconds), format_time(states.front().time.seconds));
  }
  // The state at that time is the present one, and an older one would be the wrong answer.
  const Commit head = metadata.head();
  const Snapshot& found = *std::prev(later);
  if (found.time < head.file_change_time && head.file_change_time <= at) {
    fail(Fault::kFailed,
         "no file has changed since {}, so there is nothing to undo; choose a time before {}",
         format_time(at.seconds), format_time(head.file_change_time.seconds));
  }
  return found;
}

// `cp` would put the copy inside a directory, so whoever names one does not mean to replace it.
void check_destination(const CatalogView& catalog, const RestoreOrder& order, bool is_directory) {
  const std::string& path = order.destination;
  const std::vector<std::string_view> names = split(path, '/');
  if (!names.empty() && names.front() == kHistoryFolderName &&
      !catalog.entry(InodeId::kRoot, kHistoryFolderName)) {
    fail(Fault::kUsage, "{} is read-only; give --to another path", kHistoryFolderName);
  }
  const std::optional<InodeId> id = catalog.resolve(InodeId::kRoot, path);
  if (!id || !S_ISDIR(catalog.inode(*id).value_or(Inode()).mode)) return;
  if (is_directory && catalog.entries(*id, 0, 1).empty()) return;
  fail(Fault::kUsage, "{} is a directory that exists; give --to the name that the copy is to have",
       printable(path));
}

// Leaves no snapshot behind but the one that it returns.
Snapshot replace_by(Graft& graft, MetadataWriter& metadata) {
  for (int tries = 1;; ++tries) {
    metadata.commit();  // most of it before other changes have to wait
    Snapshot undo;
    if (graft.replace([&] { undo = keep_for_undoing(metadata); })) return undo;
    delete_snapshot(metadata, undo.name);
    if (tries == kMaxTriesToReplace) {
      fail(Fault::kUnavailable,
           "files change faster than the backends can keep what is to be replaced; stop the "
           "programs that write, and try again");
    }
  }
}

}  // namespace

RestoreReport restore(MetadataWriter& metadata, Vfs& vfs, const Progress& progress,
                      const RestoreOrder& order) {
  metadata.commit();
  RestoreReport report{.source = order.at ? find_state_at(metadata, *order.at)
                                          : require_snapshot(*metadata.view(), order.snapshot)};
  const std::shared_ptr<const CatalogView> tree = TreeViews(metadata).of(report.source.runs);
  const std::optional<InodeId> top = tree->resolve(InodeId::kRoot, order.path);
  if (!top) {
    fail(Fault::kFailed, "{}, of {}, has no {}; `strewfs versions` shows when it existed",
         report.source.name, format_time(report.source.time.seconds), printable(order.path));
  }
  const bool is_in_place = order.destination.empty() || order.destination == order.path;
  const bool is_directory = S_ISDIR(tree->inode(*top).value_or(Inode()).mode);
  if (!is_in_place) check_destination(*metadata.view(), order, is_directory);
  Graft graft(vfs, {*tree, order.path, is_in_place ? order.path : order.destination});
  report.tally = graft.grow([&](const Graft::Tally& tally) {
    progress(fmt::format("{} ready", count_of(tally.inodes, "file")));
  });
  if (!graft.attach()) report.undo = replace_by(graft, metadata);
  try {
    metadata.commit();
  } catch (const Error& error) {
    fail(error.fault(), "the restore is done here{}, but has yet to reach the backends: {}",
         report.undo ? ", with what it replaced in " + report.undo->name : "", error.what());
  }
  graft.finish();
  metadata.free_deleted_files();
  return report;
}

}  // namespace strewfs
