#include "daemon/catch_up.h"

#include <algorithm>
#include <ctime>

#include "config/strength.h"
#include "coordinator/team.h"
#include "daemon/log_follower.h"
#include "daemon/recorded_policies.h"
#include "jobs/condemned.h"
#include "log/anchors.h"
#include "log/runs.h"
#include "merge/merge.h"
#include "pool/request_group.h"

namespace strewfs {
namespace {

bool have_same_members(const Commit& one, const Commit& other) {
  return std::ranges::equal(one.membership.members, other.membership.members, {}, &MemberRecord::id,
                            &MemberRecord::id);
}

// Whether they list a stripe that a running job has taken for an orphan's, or would have moved off
// a member that leaves.
bool lists_unforeseen(const ChangeSet& theirs, const Commit& shown, const Replicas& replicas) {
  bool is_found = false;
  theirs.for_each([&](const Record& record) {
    if (is_found || table_of(record.key) != Table::kStripe || !record.value) return;
    const Stripe stripe = from_wire<StripeRecord>(*record.value).stripe;
    is_found = std::ranges::any_of(stripe.shares, [&](const Share& share) {
      const auto covers = [&](const Machine& machine) {
        return machine.holds_base() && machine.id == share.uploader &&
               machine.open_epoch <= share.epoch;
      };
      return replicas.is_leaving(share.member) ||
             (share.epoch < shown.id.epoch && std::ranges::none_of(shown.machines, covers));
    });
  });
  return is_found;
}

std::int64_t utc_offset_seconds(Clock& clock) {
  const std::time_t now = clock.calendar().seconds;
  std::tm local{};
  localtime_r(&now, &local);
  return local.tm_gmtoff;
}

// Also those that no member has taken.
int count_departed(const Stripe& stripe, const Membership& membership) {
  return static_cast<int>(std::ranges::count_if(
      stripe.shares, [&](const Share& share) { return !membership.contains(share.member); }));
}

struct Missing {
  int count = 0;
  std::vector<int> lost;  // the shares that a member has said it lacks
};

// A member that has left has no share. One that is away is taken to have its own, unless the
// stripe `may_be_swept` and all that answer have lost theirs.
Missing find_missing(const Stripe& stripe, const Membership& membership, const Members& members,
                     Clock& clock, bool may_be_swept) {
  RequestGroup requests(clock);
  std::vector<int> asked;
  int away = 0;
  for (int share = 0; share < std::ssize(stripe.shares); ++share) {
    if (!membership.contains(stripe.shares[share].member)) continue;
    Member* const member = find_member(members, stripe.shares[share].member);
    if (member == nullptr || !member->online()) {
      ++away;
      continue;
    }
    asked.push_back(share);
    requests.start(*member, [name = share_name(stripe, share)](Backend& backend, Call& call) {
      std::array<std::uint8_t, 1> first{};
      backend.get(name, 0, first, call);
    });
  }
  std::vector<int> lost;
  while (const std::optional<RequestGroup::Outcome> outcome = requests.next()) {
    if (!outcome->error) continue;
    if (outcome->error->fault() != Fault::kNotFound) throw Error(*outcome->error);
    lost.push_back(asked[outcome->index]);
  }
  const bool is_swept = may_be_swept && !lost.empty() && lost.size() == asked.size();
  return {
      count_departed(stripe, membership) + static_cast<int>(lost.size()) + (is_swept ? away : 0),
      std::move(lost)};
}

}  // namespace

bool CatchUp::has_landed(const Commit& head) {
  const std::optional<Mark> sent = journal_.unanswered();
  return sent &&
         std::ranges::any_of(Base::of(*open_.view_of(head), head).marks, [&](const Mark& mark) {
           return mark.mount == sent->mount && mark.count >= sent->count;
         });
}

// A share that is condemned stays if its stripe is listed in time, so it counts as lost only where
// the stripe can be stored again.
void CatchUp::find_lost_uploads(Rebase& rebase, const Commit& head, bool is_held,
                                Rebase::Options& options) {
  const std::map<StripeNumber, Stripe> uploads = rebase.uploads();
  if (uploads.empty()) return;
  const std::shared_ptr<const CatalogView> theirs = open_.view_of(head);
  std::set<ObjectName> condemned;
  theirs->for_each(make_key(Table::kCondemned), [&](const Record& record) {
    for (CondemnedObject& object : from_wire<Condemned>(record.content()).objects) {
      if (is_uploaded_by(object.name, open_.store.machine))
        condemned.insert(std::move(object.name));
    }
  });
  const auto is_condemned = [&](const CondemnedObject& share) {
    return condemned.contains(share.name);
  };
  const PolicySet policies =
      shield_plain_text(recorded_policies(*theirs, head.membership), open_.config);

  for (const auto& [number, stripe] : uploads) {
    // It may be published already, if a copy of the state directory has been writing too.
    const std::optional<StripeRecord> listed = theirs->stripe(number);
    if (listed && !listed->stripe.is_gone() && listed->stripe.size_bytes >= stripe.size_bytes)
      continue;
    const auto [missing, lost] =
        find_missing(stripe, head.membership, open_.members, open_.runtime.clock, !is_held);
    // A repair makes up for the members that have left, and for damage where no sweep can be.
    if (missing <= stripe.coding.parity &&
        (is_held || missing == count_departed(stripe, head.membership)) &&
        std::ranges::none_of(objects_of(stripe), is_condemned)) {
      for (const int share : lost) damage_.note_read(stripe, share);
      continue;
    }
    if (const std::optional<KeptStripe> kept = journal_.unanswered_stripe(number)) {
      options.revived.push_back(kept->revive(number, for_unknown_files(policies), head.membership));
    } else if (!journal_.was_left_stored(number)) {
      const Error swept(
          Fault::kPosix,
          "what this machine had uploaded is gone, since another has forgotten it or removed a "
          "backend; unmount and mount again, which stores that anew from the journal",
          EROFS);
      vfs_.refuse_changes(swept);
      throw Error(swept);
    } else if (missing <= stripe.coding.parity) {
      for (const int share : lost) damage_.note_read(stripe, share);
      continue;
    }
    options.lost.insert(number);
  }
}

// What no base has held may be condemned, and still wait out its grace. Only a sole writer can take
// it back: nothing else is removed before its next commit, and it looks again if another comes in.
void CatchUp::recall_condemned(Rebase& rebase, const Commit& head, Rebase::Options& options) {
  if (head.has_many_writers || open_.config.is_local) return;
  options.recalled = rebase.dropped();
  std::erase_if(options.recalled, [&](const auto& dropped) {
    const Stripe& stripe = dropped.second.stripe;
    return find_missing(stripe, head.membership, open_.members, open_.runtime.clock,
                        /*may_be_swept=*/true)
               .count >
           std::min<int>(count_departed(stripe, head.membership), stripe.coding.parity);
  });
}

void CatchUp::take_in(const Commit& shown, const Commit& head) {
  Replicas& replicas = open_.volume.replicas();
  admit_members(open_.volume, head.membership);
  const bool has_changes = head.last_change != shown.last_change;
  // The other side of a fork has held nothing for this machine.
  const bool is_joined = head.last_join != shown.last_join;
  const bool is_reformed = is_joined || head.kept != shown.kept ||
                           !have_same_members(shown, head) ||
                           head.key_in_force != shown.key_in_force;
  const bool is_held = !is_joined && presence_.is_covered(shown, head);
  const bool is_answered = has_changes && has_landed(head);

  Rebase rebase(vfs_, is_answered);
  Rebase::Options options{presence_.name(), utc_offset_seconds(open_.runtime.clock)};
  if (has_changes) {
    try {
      if (const std::optional<std::vector<Run>> runs = runs_since(head, shown.id)) {
        rebase.read_changes([&](const RecordSink& sink) { read_runs(replicas, *runs, sink); });
      } else {
        rebase.read_whole([&](const RecordSink& sink) { read_catalog(replicas, head, sink); });
      }
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
      fail(Fault::kUnavailable,
           "commit {} cannot be read: {}; if a sync client fills the backends, let it finish",
           head.id.sequence, error.what());
    }
    options.must_merge = !rebase.theirs().empty() && !is_held;
  }
  // A new rule may be for a directory that the branch has renamed.
  options.must_merge |= rebase.theirs().has(make_key(Table::kSetting, kPoliciesSetting)) &&
                        !open_.catalog.branch_state().is_empty;
  if (options.must_merge || !have_same_members(shown, head)) {
    find_lost_uploads(rebase, head, is_held, options);
    recall_condemned(rebase, head, options);
    options.must_merge |= !options.lost.empty();
  }

  if (open_.team) {
    options.keeps_versions_in_use = false;
    options.joins_companions = !open_.team->has_kept_apart();
  }
  if (is_answered) journal_.acknowledge(shown);
  const bool is_needed = has_changes || is_reformed;
  journal_.follow(rebase.theirs(), head,
                  is_needed ? [&] { rebase.apply(options); } : std::function<void()>());
  if (is_reformed || rebase.has_work_of_jobs() ||
      lists_unforeseen(rebase.theirs(), shown, replicas))
    ++upheavals_;
  presence_.set_behind(false);
  if (open_.on_caught_up) open_.on_caught_up(open_.volume, vfs_);
}

void CatchUp::arrive(LogWriter& log, const Commit& shown, const Head& head) {
  presence_.set_behind(true);
  const bool has_forks = join_(log, head.log) > 0;
  const Commit arrived = log.head();
  const Truth has_base = has_changes_of(arrived, shown);
  if (has_forks ? has_base != Truth::kYes : has_base == Truth::kNo) {
    open_.check_rollback(head, false);
    fail(Fault::kUnavailable,
         "two machines wrote at once, and this one's history has yet to be joined with the other");
  }
  arrived.id == shown.id ? presence_.set_behind(false) : take_in(shown, arrived);
}

}  // namespace strewfs
