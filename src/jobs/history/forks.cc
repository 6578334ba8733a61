// Keeps what another machine wrote apart from this history. For each fork:
//
//   1. Read its catalog, or rebuild it if the volume has trimmed its base (fork_rebuild.h).
//   2. Follow what each side did to the stripes that they share. Either may have encoded a stripe
//      anew, or moved the files out of it, and then removed shares that the other still counts on.
//   3. Keep its snapshots, and then its files as one more.
//   4. Record it as absorbed, which lets its log be trimmed.
//
// Each step can be done again after a crash, until the last is committed.

#include "jobs/history/forks.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "jobs/condemned.h"
#include "jobs/history/fork_rebuild.h"
#include "jobs/history/snapshots.h"
#include "jobs/share_listing.h"
#include "jobs/walk.h"
#include "log/log_upkeep.h"
#include "log/runs.h"
#include "pool/numbered_names.h"

namespace strewfs {
namespace {

constexpr std::string_view kRebuiltSuffix = "-rebuilt";

std::string conflict_name(CommitId tip) {
  return fmt::format("conflict-{:x}-{}", static_cast<std::uint64_t>(tip.epoch), tip.sequence);
}

// Which shares the backends show. Those of a member that is away count as there.
class SharesOnHand {
 public:
  SharesOnHand(Metadata& metadata, const Progress& progress) : away_(metadata.head().membership) {
    const std::vector<Member*> online = metadata.replicas().online();
    const std::vector<std::string> problems =
        list_shares(metadata, progress,
                    [&](const Member&, const ObjectInfo& object) { names_.add(object.name); });
    if (!problems.empty()) fail(Fault::kUnavailable, "a listing fails ({})", join(problems, "; "));
    names_.seal();
    std::erase_if(away_.members, [&](const MemberRecord& record) {
      return std::ranges::count(online, record.id, &Member::id) > 0;
    });
  }

  bool has(const Stripe& stripe, int share) const {
    return away_.contains(stripe.shares[share].member) ||
           names_.contains(share_name(stripe, share));
  }

  int missing(const Stripe& stripe) const {
    return static_cast<int>(
        std::ranges::count_if(std::views::iota(0, static_cast<int>(stripe.shares.size())),
                              [&](int share) { return !has(stripe, share); }));
  }

  bool can_read(const Stripe& stripe) const {
    return std::ssize(stripe.shares) - missing(stripe) >= stripe.coding.shares_to_read();
  }

 private:
  Membership away_;
  NameSet names_;
};

class Absorption {
 public:
  Absorption(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
             Duration grace, Commit fork)
      : metadata_(metadata),
        stripes_(stripes),
        progress_(progress),
        grace_(grace),
        fork_(std::move(fork)) {}

  void run() {
    read_fork();
    if (theirs_) keep();
    if (is_provisional_) require_grace_to_have_passed();
    const auto upkeep = metadata_.hold_log_upkeep();
    absorb(metadata_.log(), metadata_.replicas(), fork_);
  }

 private:
  void keep() {
    shares_.emplace(metadata_, progress_);
    follow_encodings();
    mend_fork(*theirs_);
    adopt_snapshots();
    const Timestamp time = is_provisional_ ? metadata_.clock().calendar() : fork_.time;
    keep_other_state(metadata_, stripes_, progress_,
                     {.name = name_, .time = time, .origin = Snapshot::Origin::kFork},
                     [&](const RecordSink& sink) { walk_catalog(*theirs_, "", sink); });
    walk_stripes(metadata_.catalog(), [&](const ListedStripe& stripe) {
      if (!shares_->can_read(stripe.record.stripe)) mend_volume(stripe);
    });
    metadata_.commit_own();
    log::warning("two machines wrote at once; the other history is kept as the snapshot {}", name_);
  }

  void require_grace_to_have_passed() const {
    const Timestamp made = require_snapshot(*metadata_.view(), name_).time;
    if (std::chrono::seconds(metadata_.clock().calendar().seconds - made.seconds) < grace_) {
      fail(Fault::kUnavailable,
           "more of the history in {} may yet arrive, so its log is kept for gc_grace", name_);
    }
  }

  // 1. The fork's catalog.

  void read_fork() {
    const auto upkeep = metadata_.hold_log_upkeep();
    Replicas& replicas = metadata_.replicas();
    const Commit head = metadata_.head();
    objects_ = list_log_and_runs(replicas);
    replicas.require_quorum(objects_.answered);
    // Its log may be all that the volume can be read from.
    for (const Run& run : find_gap(replicas, head, objects_)) refuse_early(run);
    const std::vector<Run> gap = find_gap(replicas, fork_, objects_);
    for (const Run& run : gap) {
      const Truth is_base = is_from_before_fork(run, head);
      if (is_base == Truth::kNo) refuse_early(run);
      if (is_base == Truth::kUnknown) is_provisional_ = true;
    }
    name_ = conflict_name(fork_.id);
    if (gap.empty()) {
      theirs_ = metadata_.make_scratch();
      read_catalog(replicas, fork_, [&](const Record& record) { theirs_->load(record); });
      return;
    }
    // With fewer runs missing, a provisional snapshot has another name, and so is made anew.
    if (is_provisional_) name_ += fmt::format("-{}", gap.size());
    name_ += kRebuiltSuffix;
    if (is_provisional_ && find_snapshot(*metadata_.view(), name_)) return;
    auto donor = metadata_.make_scratch();
    const std::optional<Run> earlier = find_earlier_part(head);
    read_catalog(replicas, head, [&](const Record& record) {
      if (is_tree_key(record.key) ? !earlier : table_of(record.key) == Table::kStripe) {
        donor->load(record);
      }
    });
    if (earlier)
      read_runs(replicas, {*earlier}, [&](const Record& record) { donor->load(record); });
    theirs_ = rebuild_fork(metadata_, progress_, fork_, gap, std::move(donor));
  }

  // A run that was begun as its writer's lease lapsed is first named in that writer's next epoch.
  Truth is_from_before_fork(const Run& run, const Commit& head) const {
    const auto next = std::ranges::upper_bound(fork_.lineage, run.epoch, {}, &CommitId::epoch);
    const bool has_lapsed =
        fork_.accounts_for(run.origin()) == Truth::kNo && next != fork_.lineage.end();
    return head.accounts_for(has_lapsed ? *next : run.origin());
  }

  [[noreturn]] static void refuse_early(const Run& run) {
    fail(Fault::kUnavailable, "{} is not on the backends yet; let the sync clients finish",
         run.part_name(0));
  }

  // The tree of the latest snapshot that the same history became when less of it had arrived.
  std::optional<Run> find_earlier_part(const Commit& head) const {
    for (const CommitId tip : std::views::reverse(head.absorbed)) {
      if (!fork_.descends_from(tip).value_or(false)) continue;
      for (const std::string_view suffix : {std::string_view(), kRebuiltSuffix}) {
        const std::string name = conflict_name(tip).append(suffix);
        if (const auto found = find_snapshot(*metadata_.view(), name)) return found->tree;
      }
    }
    return std::nullopt;
  }

  // 2. The stripes that both sides list.

  // A snapshot's stripes are looked up in the volume, so one row must serve both sides.
  void follow_encodings() {
    walk_catalog(*theirs_, make_key(Table::kStripe), [&](const Record& record) {
      const StripeNumber number{key_number(record.key, 0)};
      const auto listed = from_wire<StripeRecord>(record.content());
      const JobTransaction job = metadata_.begin_job();
      const std::optional<StripeRecord> ours = job->stripe(number);
      if (!ours || ours->stripe == listed.stripe) return;
      if (is_better(listed.stripe, ours->stripe)) {
        replace_stripe(job, metadata_.runtime(), number, listed);
      } else {
        theirs_->load({record.key, to_wire(*ours)});
      }
    });
  }

  // If the fork alone has encoded a stripe anew, its removal of the old shares may be on its way.
  bool is_better(const Stripe& theirs, const Stripe& ours) const {
    if (!shares_->can_read(theirs)) return false;
    if (!shares_->can_read(ours)) return true;
    return shares_->missing(theirs) <= shares_->missing(ours) &&
           last_epoch_of(theirs) > last_epoch_of(ours) &&
           fork_.accounts_for({last_epoch_of(ours), 0}) != Truth::kNo;
  }

  // Where `catalog` has the range of the file that `extent` maps. None unless it can all be read.
  std::vector<Extent> find_elsewhere(const CatalogView& catalog, const Extent& extent) const {
    std::vector<Extent> parts = catalog.extents(extent.inode, extent.range());
    std::uint64_t size = 0;
    for (Extent& part : parts) {
      part = part.clip(extent.range());
      const std::optional<StripeRecord> listed = catalog.stripe(part.stripe);
      if (listed && shares_->can_read(listed->stripe)) size += part.size;
    }
    return size == extent.size ? parts : std::vector<Extent>();
  }

  // Points the files of one of the fork's trees at where the volume has moved their bytes, if it
  // has freed the stripes that they were in.
  void mend_fork(Catalog& tree) {
    std::optional<std::pair<StripeNumber, bool>> last;  // neighbours mostly share their stripe
    walk_extents(tree, InodeId::kNone, [&](const Extent& extent) {
      if (!last || last->first != extent.stripe) {
        last = {extent.stripe, is_freed(tree, extent.stripe)};
      }
      if (last->second) borrow(tree, extent);
    });
  }

  // The shares of a stripe that the volume has never known may only be late.
  bool is_freed(Catalog& tree, StripeNumber number) const {
    if (metadata_.view()->stripe(number)) return false;
    const std::optional<StripeRecord> listed = tree.stripe(number);
    return !listed || (!shares_->can_read(listed->stripe) && is_shared(*listed));
  }

  void borrow(Catalog& tree, const Extent& extent) {
    const LiveView view = metadata_.view();
    const std::vector<Extent> parts = find_elsewhere(*view, extent);
    if (parts.empty()) return;
    const bool is_same = have_same_contents(*view->inode(extent.inode), *tree.inode(extent.inode));
    // If the volume alone has written to the file, it has freed a version that it had seen.
    if (!is_same && !has_own_bytes(tree, extent.inode)) return;
    for (const Extent& part : parts) {  // the first takes the place of `extent`
      tree.load({make_key(Table::kExtent, part.inode, part.offset), to_wire(part)});
      tree.load({make_key(Table::kStripe, part.stripe), to_wire(*view->stripe(part.stripe))});
    }
    if (!is_same) mark_as_uncertain(tree, extent.inode);
  }

  // Whether it was stored in an epoch that both histories have, as far as can be told.
  bool is_shared(const StripeRecord& listed) const {
    const CommitId start{last_epoch_of(listed.stripe), 0};
    return metadata_.head().accounts_for(start) != Truth::kNo &&
           fork_.accounts_for(start) != Truth::kNo;
  }

  bool has_own_bytes(Catalog& tree, InodeId file) const {
    bool found = false;
    walk_extents(tree, file, [&](const Extent& extent) {
      const std::optional<StripeRecord> listed = tree.stripe(extent.stripe);
      found = found || (listed && !is_shared(*listed));
    });
    return found;
  }

  // The same the other way round, for files that neither side has written to. The stripes that the
  // fork moved them to are listed by now. What is left has been freed for good, and is reported.
  void mend_volume(const ListedStripe& stripe) {
    if (!is_shared(stripe.record)) return;
    const JobTransaction job = metadata_.begin_job();
    Catalog& catalog = *job;
    for (const Extent& extent : catalog.extents_in(stripe.number)) {
      const std::optional<Inode> inode = theirs_->inode(extent.inode);
      if (!inode || !have_same_contents(*inode, *catalog.inode(extent.inode))) continue;
      const std::vector<Extent> parts = find_elsewhere(*theirs_, extent);
      const auto is_listed = [&](const Extent& part) {
        return catalog.stripe(part.stripe).has_value();
      };
      if (!std::ranges::all_of(parts, is_listed)) continue;
      for (const Extent& part : parts) catalog.map(part);
    }
    if (catalog.extents_in(stripe.number, 1).empty()) return;
    for (int share = 0; share < std::ssize(stripe.record.stripe.shares); ++share) {
      if (!shares_->has(stripe.record.stripe, share)) {
        stripes_.damage().note_read(stripe.record.stripe.id, share);
      }
    }
  }

  // 3. The fork's snapshots.

  bool is_missing(const Run& tree) const {
    return !find_gap(metadata_.replicas(), {.runs = {tree}}, objects_).empty();
  }

  void adopt_snapshots() {
    const Commit head = metadata_.head();
    // Those that the fork has deleted, or stored anew, are left without a tree.
    for (const Snapshot& ours : all_snapshots(*metadata_.view())) {
      if (fork_.accounts_for(ours.tree.origin()) != Truth::kNo &&
          std::ranges::count(fork_.kept, ours.tree) == 0 && is_missing(ours.tree) &&
          metadata_.replicas().is_everyone(objects_.answered)) {
        delete_snapshot(metadata_, ours.name);
        log::warning("the snapshot {} was deleted on another machine", ours.name);
      }
    }
    for (const Snapshot& snapshot : all_snapshots(*theirs_)) {
      const Truth is_common = is_from_before_fork(snapshot.tree, head);
      if (is_common == Truth::kYes || std::ranges::count(fork_.kept, snapshot.tree) == 0) continue;
      if (!is_missing(snapshot.tree)) {
        adopt(snapshot);
      } else if (is_common == Truth::kNo) {
        refuse_early(snapshot.tree);
      }
    }
  }

  void adopt(const Snapshot& snapshot) {
    Snapshot copy{.name = snapshot.name, .time = snapshot.time, .origin = snapshot.origin};
    const std::optional<Snapshot> namesake = find_snapshot(*metadata_.view(), copy.name);
    if (namesake && namesake->time != copy.time) {
      copy.name = fmt::format("{}-{}", conflict_name(fork_.id), copy.name);
    }
    const std::unique_ptr<Catalog> tree = metadata_.make_scratch();
    const RecordSink load = [&](const Record& record) { tree->load(record); };
    walk_catalog(*theirs_, make_key(Table::kStripe), load);
    read_runs(metadata_.replicas(), {snapshot.tree}, load);
    mend_fork(*tree);
    keep_other_state(metadata_, stripes_, progress_, copy,
                     [&](const RecordSink& sink) { walk_catalog(*tree, "", sink); });
  }

  MetadataWriter& metadata_;
  StripeStore& stripes_;
  const Progress& progress_;
  const Duration grace_;
  const Commit fork_;
  std::string name_;
  // The fork is older than the lineage, so a missing run may be late rather than trimmed.
  bool is_provisional_ = false;
  Listing objects_;
  std::unique_ptr<Catalog> theirs_;  // null if its provisional snapshot exists already
  std::optional<SharesOnHand> shares_;
};

}  // namespace

void absorb_forks(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                  Duration grace) {
  Replicas& replicas = metadata.replicas();
  const Listing listing = replicas.list(kLogFolder);
  std::optional<Error> failure;
  for (const Commit& fork : find_forks(replicas, metadata.head(), listing)) {
    // It may have overtaken this writer, or differ from the last one only by a mount.
    if (const Commit head = metadata.head(); fork.id > head.id || !is_fork(fork, head)) continue;
    try {
      Absorption(metadata, stripes, progress, grace, fork).run();
    } catch (const Error& error) {
      if (error.fault() != Fault::kUnavailable && error.fault() != Fault::kCorrupt) throw;
      failure = error;
    }
  }
  if (failure) throw Error(*failure);
}

std::string describe_conflict(std::string_view snapshot_name) {
  const bool is_rebuilt = snapshot_name.ends_with(kRebuiltSuffix);
  return fmt::format(
      "two machines wrote at once, and the other history{} is the snapshot {}; copy out what you "
      "need, checking any file named *{}, then delete it",
      is_rebuilt ? ", laid over this one," : "", snapshot_name, kUncertainSuffix);
}

}  // namespace strewfs
