#include "jobs/scrub/scrub.h"

#include <algorithm>

#include "jobs/history/holds.h"
#include "jobs/history/snapshot_table.h"
#include "jobs/rewrite.h"
#include "jobs/scrub/metadata_check.h"
#include "log/commit_view.h"
#include "log/runs.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxProblems = 100;
constexpr std::uint64_t kSnapshotViewBytes = 8 * kMiB;
constexpr const char* kNamelessFile = "(a deleted file that is still open)";
constexpr std::size_t kMaxDamagedFiles = 1000;
constexpr std::size_t kMaxUnreadableFiles = 100000;

std::string path_of_link(const CatalogView& catalog, const Entry& link) {
  const std::string directory = catalog.path_of(link.parent).value_or("/");
  return (directory == "/" ? "" : directory) + "/" + link.name;
}

std::vector<std::string> paths_of(const CatalogView& catalog, InodeId file) {
  std::vector<std::string> paths;
  for (const Entry& link : catalog.entries_of(file)) paths.push_back(path_of_link(catalog, link));
  if (paths.empty()) paths.emplace_back(kNamelessFile);
  return paths;
}

// The shares of a member that is being replaced, and whose old place the config does not list, are
// not damaged: they have left with it.
Membership members_at_hand(Metadata& metadata) {
  Membership membership = metadata.head().membership;
  std::erase_if(membership.members, [&](const MemberRecord& record) {
    return membership.find_former(record.id) != nullptr &&
           find_member(metadata.members(), record.id) == nullptr;
  });
  return membership;
}

}  // namespace

void Lines::add(std::string line, std::size_t limit) {
  if (first.size() < limit) {
    first.insert(std::move(line));
  } else if (!first.contains(line)) {
    ++left_out;
  }
}

bool ScrubReport::is_whole() const {
  return !has_unreadable_data() && problems.first.empty() &&
         damaged_stripes + unreachable_stripes + irregular_stripes == 0;
}

Findings::Findings(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                   const CheckOptions& options)
    : metadata_(metadata),
      stripes_(stripes),
      progress_(progress),
      quick_(options.quick),
      membership_(members_at_hand(metadata)) {}

void Findings::add_good(const ListedStripe& stripe) {
  ++report_.stripes;
  report_.bytes += stripe.record.stripe.size_bytes;
}

void Findings::add(const CheckedStripe& checked) {
  const auto& [number, record] = checked.listed;
  add_good(checked.listed);
  // A listing cannot clear a share that was found damaged.
  if (!quick_ || !checked.health.whole()) note_health(metadata_, stripes_, checked);
  if (!is_regular(record, membership_)) ++report_.irregular_stripes;

  const bool is_late = stripes_.damage().is_late(record.stripe.id);
  bool is_damaged = false;
  bool is_unreachable = false;
  for (std::size_t i = 0; i < record.stripe.shares.size(); ++i) {
    const ShareHealth& share = checked.health.shares[i];
    const MemberId id = record.stripe.shares[i].member;
    if (share.condition == ShareCondition::kGood || !membership_.contains(id)) continue;
    const Member* member = find_member(metadata_.members(), id);
    if (share.condition == ShareCondition::kUnreachable) {
      is_unreachable = true;
    } else {
      is_damaged = true;
      // Its place may have shown another member's marker since the share was checked.
      const auto recorded = std::ranges::find(membership_.members, id, &MemberRecord::id);
      ++report_.bad_shares[member != nullptr ? member->name() : recorded->name];
    }
    if (member != nullptr && member->online()) {
      add_problem(is_late ? share.problem + ", or is not here yet" : share.problem);
    }
  }
  if (is_damaged) ++report_.damaged_stripes;
  if (is_damaged && is_late) ++report_.late_stripes;
  if (is_unreachable) ++report_.unreachable_stripes;
  if (!checked.health.readable()) unreadable_[number] = checked.health.unreadable;
  if (is_damaged || !checked.health.readable()) {
    name_files(number, checked.health.unreadable);
  }
}

void Findings::add_problem(std::string problem) {
  report_.problems.add(std::move(problem), kMaxProblems);
}

void Findings::name_files(StripeNumber stripe, const std::vector<Range>& unreadable) {
  std::map<InodeId, bool> is_unreadable;
  walk_extents_in(metadata_.catalog(), stripe, [&](const std::vector<Extent>& batch) {
    for (const Extent& extent : batch) is_unreadable[extent.inode] |= touches(extent, unreadable);
  });
  for (const auto& [file, cannot_be_read] : is_unreadable) {
    const std::vector<std::string> paths = paths_of(*metadata_.view(), file);
    for (const std::string& path : paths) {
      if (cannot_be_read) {
        report_.unreadable_files.add(path, kMaxUnreadableFiles);
      } else {
        report_.damaged_files.add(path, kMaxDamagedFiles);
      }
    }
  }
}

// A snapshot has no index by stripe or by inode, so this walks its extents and its entries once.
void Findings::name_unreadable_files(const Snapshot& snapshot) {
  const CommitView tree(std::make_shared<PartCache>(metadata_.replicas(), kSnapshotViewBytes),
                        {.runs = snapshot.runs}, kSnapshotViewBytes);
  std::map<InodeId, bool> has_name;
  tree.for_each(make_key(Table::kExtent), [&](const Record& record) {
    const Extent extent = to_extent(record);
    const auto lost = unreadable_.find(extent.stripe);
    if (lost != unreadable_.end() && touches(extent, lost->second)) has_name[extent.inode] = false;
  });
  if (has_name.empty()) return;

  const auto add = [&](const std::string& path) {
    report_.unreadable_files.add(snapshot.name + ":" + path, kMaxUnreadableFiles);
  };
  tree.for_each(make_key(Table::kEntry), [&](const Record& record) {
    const Entry link = to_entry(record);
    if (!has_name.contains(link.inode)) return;
    has_name[link.inode] = true;
    add(path_of_link(tree, link));
  });
  if (std::ranges::any_of(has_name, [](const auto& file) { return !file.second; }))
    add(kNamelessFile);
}

void Findings::name_files_in_snapshots() {
  const std::vector<Snapshot> snapshots = all_snapshots(*metadata_.view());
  const Holds holds(*metadata_.view());
  std::set<ObjectName> good_runs;
  for (const Snapshot& snapshot : snapshots) {
    progress_("checking the snapshots");
    const StripeSet held =
        holds.stripes_of([&](const Snapshot& other) { return other.name == snapshot.name; });
    const bool is_hit = std::ranges::any_of(
        unreadable_, [&](const auto& entry) { return held.contains(entry.first); });
    try {
      // A tree of which every copy was found good need not be read again.
      for (const Run& run : snapshot.runs) {
        if (report_.problems.first.empty() || good_runs.contains(run.part_name(0))) continue;
        read_runs(metadata_.replicas(), {run}, [](const Record&) {});
        good_runs.insert(run.part_name(0));
      }
      if (is_hit) name_unreadable_files(snapshot);
    } catch (const Error& error) {
      add_problem(error.what());
      report_.unreadable_files.add(snapshot.name + ":/", kMaxUnreadableFiles);
    }
  }
}

ScrubReport Findings::finish(std::uint64_t skipped_stripes) {
  report_.quick = quick_;
  report_.skipped_stripes = skipped_stripes;
  MarkerHealth markers = check_markers(metadata_, progress_);
  report_.bad_markers = markers.mendable.size();
  // Whatever the limit: these say more than one line a share.
  for (std::string& problem : markers.problems) report_.problems.first.insert(std::move(problem));
  LogHealth log = check_log(metadata_, progress_, quick_);
  report_.metadata_copies = log.copies;
  report_.bad_metadata_copies = log.problems.size();
  for (std::string& problem : log.problems) add_problem(std::move(problem));
  if (!quick_ || !log.flawed.empty())
    report_.cold_mount_failure = rehearse_cold_mount(metadata_, progress_);
  if (!unreadable_.empty() || !log.flawed.empty()) name_files_in_snapshots();
  for (const std::string& path : report_.unreadable_files.first)
    report_.damaged_files.first.erase(path);
  if (!quick_ && skipped_stripes + report_.unreachable_stripes == 0) {
    stripes_.damage().checks()->note_full_scrub(metadata_.clock().calendar());
  }
  return std::move(report_);
}

ScrubReport scrub(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                  const CheckOptions& options,
                  const std::function<void(const CheckedStripe&)>& visit) {
  metadata.look_at_markers();
  Findings findings(metadata, stripes, progress, options);
  const std::uint64_t skipped = check_stripes(metadata, stripes, progress, options,
                                              "checking shares", [&](const CheckedStripe& checked) {
                                                findings.add(checked);
                                                if (visit) visit(checked);
                                              });
  return findings.finish(skipped);
}

}  // namespace strewfs
