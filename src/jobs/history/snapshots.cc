#include "jobs/history/snapshots.h"

#include <fmt/chrono.h>

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "jobs/condemned.h"
#include "jobs/history/forks.h"
#include "jobs/rewrite.h"
#include "jobs/share_listing.h"
#include "jobs/walk.h"
#include "log/runs.h"

namespace strewfs {
namespace {

bool exists(Metadata& metadata, std::string_view name) {
  return find_snapshot(*metadata.view(), name).has_value();
}

void check_name(std::string_view name) {
  if (name.size() > kMaxNameBytes || printable(name) != name || name.starts_with('-') ||
      name.find('/') != std::string_view::npos) {
    fail(Fault::kUsage,
         "a snapshot's name is at most {} bytes of printable text, with no / and no leading -",
         kMaxNameBytes);
  }
}

std::string name_by_time(Metadata& metadata, Timestamp time) {
  const std::string stem = fmt::format("{:%Y-%m-%d-%H%M%S}", fmt::gmtime(time.seconds));
  std::string name = stem;
  for (int number = 2; exists(metadata, name); ++number) {
    name = fmt::format("{}-{}", stem, number);
  }
  return name;
}

std::vector<Run> trees_of(const std::vector<Snapshot>& snapshots) {
  std::vector<Run> trees;
  trees.reserve(snapshots.size());
  for (const Snapshot& snapshot : snapshots) trees.push_back(snapshot.tree);
  return trees;
}

// Fills in all that `snapshot` says of its tree. The log's upkeep must be held off.
void store_tree(MetadataWriter& metadata, const Progress& progress, Snapshot& snapshot,
                const CatalogFeed& feed) {
  RunWriter tree(metadata.replicas(), metadata.log().name_run(metadata.head().id.sequence));
  StripeSet stripes;
  std::uint64_t count = 0;
  feed([&](const Record& record) {
    if (++count % 1024 == 0) progress(fmt::format("{} read", count_of(count, "record")));
    if (!is_tree_key(record.key)) return;
    tree.add(record.key, record.value);
    if (table_of(record.key) == Table::kExtent) {
      stripes.add({from_wire<Extent>(record.content()).stripe, 1});
    } else if (table_of(record.key) == Table::kCounters) {
      const auto counters = from_wire<Counters>(record.content());
      snapshot.inodes = counters.inodes;
      snapshot.mapped_bytes = counters.mapped_bytes;
    }
  });
  snapshot.tree = tree.finish();
  snapshot.stripes = stripes.ranges();
  read_runs(metadata.replicas(), {snapshot.tree}, [](const Record&) {});

  std::vector<Run> kept = metadata.head().kept;
  kept.push_back(snapshot.tree);
  metadata.log().publish_kept(std::move(kept));
}

// A writer that was overtaken may still be removing what this history has condemned. What cannot be
// copied stays as it is, and gc spares the shares of a listed stripe.
void copy_condemned_stripes(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                            std::vector<ListedStripe>& adopted) {
  NameSet condemned;
  walk_table(metadata.catalog(), Table::kCondemned, [&](const Record& record) {
    for (const CondemnedObject& object : from_wire<Condemned>(record.content()).objects) {
      condemned.add(object.name);
    }
  });
  condemned.seal();
  const auto is_condemned = [&](const CondemnedObject& object) {
    return condemned.contains(object.name);
  };
  for (auto& [number, record] : adopted) {
    if (std::ranges::none_of(objects_of(record.stripe), is_condemned)) continue;
    progress("copying what was condemned meanwhile");
    try {
      record = copy_stripe(stripes, record.stripe, policy_to_restore(record, metadata.policies()));
    } catch (const Error& error) {
      log::debug("a condemned stripe is kept in place: {}", error.what());
    }
  }
}

}  // namespace

void drop_unused_trees(MetadataWriter& metadata) {
  metadata.commit_own();
  const std::vector<Run> trees = trees_of(all_snapshots(*metadata.view()));
  if (trees.size() != metadata.head().kept.size()) metadata.log().publish_kept(trees);
}

Snapshot require_snapshot(const CatalogView& catalog, std::string_view name) {
  std::optional<Snapshot> snapshot = find_snapshot(catalog, name);
  if (!snapshot) {
    fail(Fault::kFailed, "there is no snapshot \"{}\"; see `strewfs snapshot list`",
         printable(name));
  }
  return std::move(*snapshot);
}

Snapshot create_snapshot(MetadataWriter& metadata, const Progress& progress, std::string name) {
  check_name(name);
  metadata.commit();
  drop_unused_trees(metadata);
  if (!name.empty() && exists(metadata, name)) {
    fail(Fault::kFailed, "the snapshot \"{}\" exists already; delete it, or choose another name",
         name);
  }
  if (metadata.head().kept.size() >= kMaxSnapshots) {
    fail(Fault::kFailed, "the volume has {} snapshots, which is the limit; delete some",
         kMaxSnapshots);
  }
  const Timestamp now = metadata.clock().calendar();
  Snapshot snapshot{.name = name.empty() ? name_by_time(metadata, now) : std::move(name),
                    .time = now};
  {
    const auto upkeep = metadata.hold_log_upkeep();
    const Commit head = metadata.head();
    store_tree(metadata, progress, snapshot,
               [&](const auto& sink) { read_catalog(metadata.replicas(), head, sink); });
  }
  put_snapshot(*metadata.begin_job(), snapshot);
  metadata.commit();
  return snapshot;
}

void delete_snapshot(MetadataWriter& metadata, std::string_view name) {
  erase_snapshot(*metadata.begin_job(), name);
  drop_unused_trees(metadata);
}

void keep_other_state(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                      Snapshot snapshot, const CatalogFeed& feed) {
  drop_unused_trees(metadata);
  if (exists(metadata, snapshot.name)) return;
  std::vector<ListedStripe> unknown;
  {
    const auto upkeep = metadata.hold_log_upkeep();
    store_tree(metadata, progress, snapshot, [&](const RecordSink& sink) {
      feed([&](const Record& record) {
        if (table_of(record.key) == Table::kStripe && !metadata.view()->get(record.key)) {
          unknown.push_back(
              {StripeNumber{key_number(record.key, 0)}, from_wire<StripeRecord>(record.content())});
        }
        sink(record);
      });
    });
  }
  StripeSet held;
  for (const StripeRange& range : snapshot.stripes) held.add(range);
  std::erase_if(unknown, [&](const ListedStripe& stripe) { return !held.contains(stripe.number); });
  copy_condemned_stripes(metadata, stripes, progress, unknown);
  {
    const JobTransaction job = metadata.begin_job();  // in one commit, or gc would find them unused
    for (const ListedStripe& stripe : unknown) job->put_stripe(stripe.number, stripe.record);
    put_snapshot(*job, snapshot);
  }
  metadata.commit();
}

std::vector<std::string> report_other_states(const CatalogView& catalog) {
  std::vector<std::string> lines;
  for (const Snapshot& snapshot : all_snapshots(catalog)) {
    if (snapshot.origin == Snapshot::Origin::kOwner) continue;
    if (snapshot.origin == Snapshot::Origin::kUnsent) {
      lines.push_back(fmt::format(
          "an unmount left changes unsent while another machine wrote, and their state is the "
          "snapshot {}; copy out what you need, then delete it",
          snapshot.name));
    } else {
      lines.push_back(describe_conflict(snapshot.name));
    }
  }
  return lines;
}

}  // namespace strewfs
