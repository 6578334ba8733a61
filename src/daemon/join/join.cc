#include "daemon/join/join.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "daemon/join/fork_reader.h"
#include "daemon/join/joined_settings.h"
#include "daemon/join/joined_snapshots.h"
#include "daemon/join/joined_stripes.h"
#include "daemon/recorded_policies.h"
#include "jobs/history/holds.h"
#include "log/anchors.h"
#include "log/head.h"
#include "log/log_upkeep.h"

namespace strewfs {
namespace {

std::string author_name(const Commit& commit) {
  return commit.machines.empty() ? "" : commit.machines.front().name;
}

// Whoever has a retired key can put any author in a commit.
bool has_written(const Joiner& self, const Commit& tip) {
  return author_of(tip) == self.key && tip.id == self.remembered;
}

// The last changes of both, less those that the other's have outdated.
std::vector<CommitId> changes_of_both(const Commit& one, const Commit& other) {
  std::set<CommitId> ids;
  for (const auto& [side, rest] : {std::pair(&one, &other), std::pair(&other, &one)}) {
    const std::vector<CommitId> theirs = last_changes_of(*rest);
    for (const CommitId id : last_changes_of(*side)) {
      if (rest->accounts_for(id) != Truth::kYes || std::ranges::count(theirs, id) > 0)
        ids.insert(id);
    }
  }
  return {ids.begin(), ids.end()};
}

void add_missing(std::vector<std::string>& names, const std::vector<std::string>& more) {
  for (const std::string& name : more) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
}

// A member that one side has emptied may have been given shares by the other.
void reopen_former_members(Membership& membership, const CatalogView& catalog, const Commit& one,
                           const Commit& other) {
  for (Membership::Former& former : membership.former) {
    const MemberId id = former.record.id;
    if (!former.is_cleared || (!one.membership.counts_on(id) && !other.membership.counts_on(id))) {
      continue;
    }
    catalog.for_each(make_key(Table::kStripe), [&](const Record& record) {
      const Stripe stripe = from_wire<StripeRecord>(record.content()).stripe;
      if (std::ranges::count(stripe.shares, id, &Share::member) > 0) former.is_cleared = false;
    });
  }
}

// The log is not encrypted, so it gets no names.
void lay_over(const Merged& merged, Draft& result) {
  for (const auto& [key, value] : merged.changes) result.put({key, value});
  if (merged.incomplete.empty()) return;
  log::warning("parts of {} were freed by another machine; see `strewfs conflicts`",
               count_of(merged.incomplete.size(), "file"));
}

class Join {
 public:
  Join(Metadata& metadata, LogWriter& log, StripeStore& stripes, const Joiner& self,
       const Progress& progress, Commit tip)
      : metadata_(metadata),
        log_(log),
        stripes_(stripes),
        machine_(self.key),
        progress_(progress),
        head_{log.head()},
        other_{std::move(tip)},
        is_trusted_(has_written(self, other_.tip) ||
                    !is_under_retired_key(metadata.replicas(), other_.tip)),
        reader_(metadata, progress, head_.tip, other_.tip, is_trusted_, self.key),
        sequence_(std::max(head_.tip.id.sequence, is_trusted_ ? other_.tip.id.sequence : 0) + 1) {}

  void run() {
    read_sides();
    const std::string obstacle = agree();
    const bool is_head_theirs = !obstacle.empty() || head_.tip.id > other_.tip.id;
    const ForkSide& theirs = is_head_theirs ? head_ : other_;
    Draft result(metadata_, *theirs.catalog);
    const Joining joining{base_, is_head_theirs ? other_ : head_, theirs, is_trusted_, result};
    JoinedStripes stripes(metadata_, stripes_, progress_, joining);
    JoinedSnapshots snapshots(metadata_, log_, reader_, stripes, joining);

    if (obstacle.empty()) {
      merge_files(joining, stripes);
      join_settings(metadata_, joining, policies_);
    } else {
      keep_aside(stripes, snapshots);
    }
    kept_ = snapshots.store();
    StripeSet needed = stripes.follow_moves(result);
    if (const std::set<InodeId> files = stripes.find_incomplete(*result, needed); !files.empty()) {
      lay_over(name_incomplete(metadata_, *result, files, options_for(theirs, stripes)), result);
      needed = stripes.follow_moves(result);
    }
    needed.add(held_stripes(*result));
    stripes.keep(needed, policies_);
    // They say since which sequence a stripe is dead, and the sides' sequences do not compare.
    theirs.catalog->for_each(make_key(Table::kDead),
                             [&](const Record& record) { result.put({record.key}); });
    stamp_marks(result, theirs.tip, metadata_.runtime().random);
    reopen_former_members(membership_, *result, head_.tip, other_.tip);
    publish(*result, /*is_merged=*/obstacle.empty());
    if (!obstacle.empty()) {
      log::warning(
          "two machines wrote at once, and {}; the other history is kept as the snapshot {}",
          obstacle, aside_name());
    }
  }

  // If so, its commit may count although `run` has thrown.
  bool has_sent() const { return has_sent_; }

 private:
  void read_sides() {
    other_.catalog = reader_.load(other_.tip);
    is_whole_ = other_.catalog != nullptr;
    if (!is_whole_) other_.catalog = reader_.load_remains(other_.tip.runs);
    head_.catalog = reader_.load(head_.tip);
    if (!head_.catalog) {
      fail(Fault::kUnavailable, "commit {} cannot be read; let the sync clients finish",
           head_.tip.id.sequence);
    }
  }

  // Finds the base, the members and the policies. Returns why the sides cannot be merged, if so.
  std::string agree() {
    membership_ = head_.tip.membership;
    policies_ = recorded_policies(*head_.catalog, membership_);
    base_.catalog = metadata_.make_scratch();
    if (!is_trusted_) return "one of them used a key that has been retired";
    const std::optional<Membership> members = join_members(membership_, other_.tip.membership);
    if (!members) return "each changed the backends";
    std::optional<ForkBase> base = is_whole_ ? reader_.find_base() : std::nullopt;
    if (!base) return "the state at which they parted is gone";
    const bool is_head_higher = head_.tip.id > other_.tip.id;
    const std::optional<PolicySet> policies =
        join_policies(*base, *(is_head_higher ? other_ : head_).catalog,
                      *(is_head_higher ? head_ : other_).catalog, *members);
    if (!policies) return "each changed the policies";
    membership_ = *members;
    policies_ = *policies;
    base_ = std::move(*base);
    return "";
  }

  MergeOptions options_for(const ForkSide& side, JoinedStripes& stripes) const {
    return {.machine = author_name(side.tip),
            .has_stripe = [&](StripeNumber number) { return stripes.has(number); },
            .policies = &policies_};
  }

  void merge_files(const Joining& joining, JoinedStripes& stripes) {
    progress_("merging what two machines wrote at once");
    lay_over(merge_states(metadata_, *base_.catalog, *joining.ours.catalog, *joining.theirs.catalog,
                          options_for(joining.ours, stripes)),
             joining.result);
    Counters counters = joining.result->counters();
    counters.last_number = std::max({counters.last_number, head_.catalog->counters().last_number,
                                     other_.catalog->counters().last_number});
    joining.result.put({make_key(Table::kCounters), to_wire(counters)});
  }

  std::string aside_name() const {
    return fmt::format("conflict-{:x}-{}", static_cast<std::uint64_t>(other_.tip.id.epoch),
                       other_.tip.id.sequence);
  }

  void keep_aside(const JoinedStripes& stripes, JoinedSnapshots& snapshots) {
    const Snapshot snapshot{
        .name = aside_name(), .time = other_.tip.time, .origin = Snapshot::Origin::kFork};
    if (is_whole_) {
      Draft tree(metadata_, *other_.catalog);
      stripes.follow_moves(tree);
      snapshots.add(snapshot, *tree);
    } else {
      snapshots.add(snapshot,
                    *salvage_runs(metadata_, reader_, other_.tip, other_.tip.runs, *head_.catalog));
    }
  }

  // A copy of `state`, as what sets it apart from the join's checkpoint.
  Anchor store_anchor(Anchor anchor, const CatalogView& state, const CatalogView& result,
                      const Run& checkpoint) {
    const Run difference = write_run(log_, metadata_.replicas(), 0, [&](const RecordSink& sink) {
      for_each_difference(state, result, "",
                          [&](const std::string& key, const StoredValue& value,
                              const StoredValue&) { sink({key, value}); });
    });
    anchor.runs = {checkpoint, difference};
    anchor.is_copy = true;
    return anchor;
  }

  // The author of either side may have gone on from it.
  std::vector<Anchor> store_anchors(const CatalogView& result, const Run& checkpoint) {
    std::vector<Anchor> anchors;
    if (base_.anchor)
      anchors.push_back(store_anchor(*base_.anchor, *base_.catalog, result, checkpoint));
    for (const ForkSide* side : {&head_, &other_}) {
      const bool is_foreign = !side->tip.machines.empty() && author_of(side->tip) != machine_;
      if (is_foreign && (side == &head_ || (is_trusted_ && is_whole_))) {
        anchors.push_back(store_anchor(anchor_at(side->tip), *side->catalog, result, checkpoint));
      }
    }
    return anchors;
  }

  // A job may have kept runs for a snapshot whose record is still to come.
  void keep_pinned_runs() {
    std::vector<Run> pinned = head_.tip.kept;
    for (const Snapshot& snapshot : all_snapshots(*head_.catalog)) {
      for (const Run& run : snapshot.runs) std::erase(pinned, run);
    }
    for (const Run& run : pinned) {
      const bool is_safe = other_.tip.accounts_for(run.origin()) == Truth::kNo;
      if (is_safe && std::ranges::count(kept_, run) == 0) kept_.push_back(run);
    }
  }

  void take_in_other(Commit& commit) const {
    const Commit& tip = other_.tip;
    std::erase_if(commit.anchors, std::not_fn(&Anchor::is_copy));
    if (!is_trusted_) return commit.absorb(tip);
    take_in(commit, tip);
    add_missing(commit.features.to_read, tip.features.to_read);
    add_missing(commit.features.to_write, tip.features.to_write);
    commit.has_many_writers = commit.has_many_writers || tip.has_many_writers;
  }

  // The lineage must end the head's epoch at the head, so the sequence jumps only afterwards.
  void publish(const CatalogView& result, bool is_merged) {
    progress_("storing what two machines wrote at once");
    const Run checkpoint = write_run(log_, metadata_.replicas(), sequence_,
                                     [&](const RecordSink& sink) { result.for_each("", sink); });
    const std::vector<Anchor> anchors = store_anchors(result, checkpoint);
    keep_pinned_runs();
    log_.publish_amended(
        [&](Commit& commit) {
          if (commit.parents != std::vector{head_.tip.id}) {
            fail(Fault::kUnavailable,
                 "the volume changed while two histories were joined; try again");
          }
          commit.id.sequence = sequence_;
          const auto [lower, higher] = std::minmax(head_.tip.id, other_.tip.id);
          commit.parents = {higher, lower};
          commit.last_change = commit.last_file_change = commit.id;
          commit.last_move = sequence_;
          commit.file_change_time = commit.time;
          commit.last_join = commit.id;
          commit.joined =
              is_merged ? changes_of_both(head_.tip, other_.tip) : std::vector<CommitId>();
          commit.membership = membership_;
          commit.runs = {checkpoint};
          commit.fallback.clear();
          commit.kept = kept_;
          take_in_other(commit);
          if (head_.tip.numbers_end == 0 || other_.tip.numbers_end == 0) {
            commit.numbers_end = std::max(commit.numbers_end, result.counters().last_number + 1);
          }
          has_sent_ = true;
        },
        anchors);
  }

  Metadata& metadata_;
  LogWriter& log_;
  StripeStore& stripes_;
  const std::uint64_t machine_;
  const Progress& progress_;
  ForkSide head_;
  ForkSide other_;
  const bool is_trusted_;  // the other side
  bool is_whole_ = false;  // else the other side's catalog has only what its runs still tell
  const ForkReader reader_;
  const std::uint64_t sequence_;
  ForkBase base_;  // empty for a side that is kept aside
  Membership membership_;
  PolicySet policies_;
  std::vector<Run> kept_;
  bool has_sent_ = false;
};

}  // namespace

// One join may bring the anchors that another waits for.
std::size_t join_forks(Metadata& metadata, LogWriter& log, StripeStore& stripes, const Joiner& self,
                       const Listing& commits) {
  if (!has_strays(log.head(), commits)) return 0;
  const Progress progress = [&](const std::string&) { log.keep_lease(false); };
  std::optional<Error> failure;
  const auto settle = [&](const Commit& tip) {
    if (!is_fork(tip, log.head())) return true;
    stripes.uploader().set_epoch(log.epoch());
    std::optional<Join> join;
    try {
      join.emplace(metadata, log, stripes, self, progress, tip).run();
      return true;
    } catch (const Error& error) {
      const Fault fault = error.fault() == Fault::kCorrupt ? Fault::kUnavailable : error.fault();
      if ((join && join->has_sent()) || (fault != Fault::kUnavailable && fault != Fault::kFull))
        throw;
      failure.emplace(fault,
                      fmt::format("two machines wrote at once, and their histories cannot be "
                                  "joined yet: {}",
                                  error.what()));
      return false;
    }
  };
  std::vector<Commit> forks = find_forks(metadata.replicas(), log.head(), commits);
  // A join is a commit of this machine's too, so its own history comes first.
  std::ranges::stable_sort(forks, std::greater(), [&](const Commit& fork) {
    const Machine* own = find_machine(fork, self.key);
    return own != nullptr ? own->last_commit : CommitId();
  });
  for (bool has_joined = true; has_joined;) has_joined = std::erase_if(forks, settle) > 0;

  const Commit head = log.head();
  for (const Commit& fork : forks) {
    const Machine* own = find_machine(fork, self.key);
    if (own != nullptr && !has_commit(head, {self.key, own->last_commit}))
      throw Error(failure.value());
  }
  if (!forks.empty()) log::debug("{}", failure.value().what());
  return forks.size();
}

}  // namespace strewfs
