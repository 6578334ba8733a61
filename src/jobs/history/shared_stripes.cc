#include "jobs/history/shared_stripes.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "jobs/condemned.h"
#include "jobs/history/fork_rebuild.h"
#include "jobs/history/holds.h"
#include "jobs/rewrite.h"

namespace strewfs {
namespace {

constexpr std::chrono::days kLongestWaitForShares{7};

// What `catalog` maps of the range of `extent`. None unless that is all of it.
std::vector<Extent> find_same_range(const CatalogView& catalog, const Extent& extent) {
  std::vector<Extent> parts = catalog.extents(extent.inode, extent.range());
  std::uint64_t size = 0;
  for (Extent& part : parts) {
    part = part.clip(extent.range());
    size += part.size;
  }
  return size == extent.size ? parts : std::vector<Extent>();
}

// The same, if it lies in other stripes that are stored.
std::vector<Extent> find_elsewhere(const CatalogView& catalog, const Extent& extent) {
  std::vector<Extent> parts = find_same_range(catalog, extent);
  const auto is_elsewhere = [&](const Extent& part) {
    return part.stripe != extent.stripe && catalog.stripe(part.stripe);
  };
  return std::ranges::all_of(parts, is_elsewhere) ? parts : std::vector<Extent>();
}

bool have_same_file(const CatalogView& one, const CatalogView& other, InodeId file) {
  const std::optional<Inode> first = one.inode(file);
  const std::optional<Inode> second = other.inode(file);
  return first && second && have_same_contents(*first, *second);
}

// Whether `other` is sure to have the bytes of an extent of `own` at the same place in the file.
// Either neither has written to the file, or `other` has not since it had that very extent.
bool has_same_bytes(const CatalogView& own, const Extent& extent, const CatalogView& other,
                    const CatalogView& others_base) {
  if (have_same_file(own, other, extent.inode)) return true;
  const std::vector<Extent> former = find_same_range(others_base, extent);
  const auto is_same = [&](const Extent& part) { return part == extent.clip(part.range()); };
  return have_same_file(others_base, other, extent.inode) && !former.empty() &&
         std::ranges::all_of(former, is_same);
}

// Whether `side` knew the encoding `old` of a stripe, and has `current` in its place.
bool has_outdated(const Commit& side, const Stripe& old, const Stripe& current) {
  return last_epoch_of(current) > last_epoch_of(old) &&
         side.accounts_for({last_epoch_of(old), 0}) != Truth::kNo;
}

auto share_numbers(const Stripe& stripe) {
  return std::views::iota(0, static_cast<int>(stripe.shares.size()));
}

// Whether `own` has commits of that epoch that `other` may lack.
bool went_on_in(Epoch epoch, const Commit& own, const Commit& other) {
  const auto next = std::ranges::upper_bound(own.lineage, epoch, {}, &CommitId::epoch);
  if (next == own.lineage.begin()) return other.accounts_for({epoch, 0}) == Truth::kNo;
  const std::uint64_t last = next == own.lineage.end() ? own.id.sequence : next->sequence - 1;
  return other.accounts_for({epoch, last}) != Truth::kYes;
}

// The extents of a file of `own`, with those of `other` in place of the lost ones. None if `own`
// has not written to the file: then the other side has freed a version that it had seen.
std::vector<Extent> fill_in(const CatalogView& own, InodeId file, const StripeSet& lost,
                            const CatalogView& other, const std::function<bool(Epoch)>& is_own) {
  std::vector<Extent> filled;
  bool has_written = false;
  for (const Extent& extent : own.extents(file, {0, UINT64_MAX})) {
    const std::optional<StripeRecord> record = own.stripe(extent.stripe);
    has_written = has_written || (record && is_own(last_epoch_of(record->stripe)));
    if (lost.contains(extent.stripe)) {
      std::ranges::copy(find_elsewhere(other, extent), std::back_inserter(filled));
    } else if (record || other.stripe(extent.stripe)) {
      filled.push_back(extent);
    }
  }
  return has_written ? filled : std::vector<Extent>();
}

}  // namespace

SharedStripes::SharedStripes(MetadataWriter& metadata, StripeStore& stripes,
                             const Progress& progress, const Commit& fork, Catalog& theirs,
                             const Listing& objects)
    : metadata_(metadata), stripes_(stripes), progress_(progress), theirs_(theirs) {
  metadata.commit_own();  // so that the volume's runs tell all that it has freed
  list_shares_on_hand();
  const auto upkeep = metadata.hold_log_upkeep();
  const Commit head = metadata.head();
  volume_ = {head, find_divergence(metadata.replicas(), head, fork, objects)};
  fork_ = {fork, find_divergence(metadata.replicas(), fork, head, objects)};
}

// The listing.

void SharedStripes::list_shares_on_hand() {
  away_ = metadata_.head().membership;
  const std::vector<Member*> online = metadata_.replicas().online();
  const std::vector<std::string> problems =
      list_shares(metadata_, progress_,
                  [&](const Member&, const ObjectInfo& object) { on_hand_.add(object.name); });
  if (!problems.empty()) fail(Fault::kUnavailable, "a listing fails ({})", join(problems, "; "));
  on_hand_.seal();
  std::erase_if(away_.members, [&](const MemberRecord& record) {
    return std::ranges::count(online, record.id, &Member::id) > 0;
  });
}

bool SharedStripes::has_share(const Stripe& stripe, int share) const {
  return away_.contains(stripe.shares[share].member) ||
         on_hand_.contains(share_name(stripe, share));
}

int SharedStripes::count_missing(const Stripe& stripe) const {
  return static_cast<int>(std::ranges::count_if(
      share_numbers(stripe), [&](int share) { return !has_share(stripe, share); }));
}

bool SharedStripes::can_read(const Stripe& stripe) const {
  return std::ssize(stripe.shares) - count_missing(stripe) >= stripe.coding.shares_to_read();
}

// Stripes that both sides list.

void SharedStripes::follow_encodings() {
  walk_catalog(theirs_, make_key(Table::kStripe), [&](const Record& record) {
    const StripeNumber number{key_number(record.key, 0)};
    const auto theirs = from_wire<StripeRecord>(record.content());
    const std::optional<StripeRecord> ours = metadata_.view()->stripe(number);
    if (!ours || ours->stripe == theirs.stripe) return;
    // A side may have it from a journal that held only its beginning. The longer serves both.
    const std::uint64_t our_bytes = ours->stripe.size_bytes;
    if (theirs.stripe.size_bytes == our_bytes
            ? takes_theirs({number, theirs}, {number, *ours})
            : theirs.stripe.size_bytes > our_bytes && takes_longer({number, theirs})) {
      replace_stripe(metadata_.begin_job(), metadata_.runtime(), number, theirs);
    }
    theirs_.load({record.key, metadata_.view()->get(record.key)});
  });
}

// It is copied if it can be, since the other side may have freed it.
bool SharedStripes::takes_longer(const ListedStripe& theirs) {
  if (can_read(theirs.record.stripe)) return !copy(theirs);
  const std::chrono::seconds age(metadata_.clock().calendar().seconds - fork_.tip.time.seconds);
  if (age < kLongestWaitForShares) {
    fail(Fault::kUnavailable, "shares that another machine has stored have yet to arrive");
  }
  return false;
}

// The old shares of a stripe that one side alone has encoded anew are doomed, and the new ones may
// be late. If only the old ones read, it is copied.
bool SharedStripes::takes_theirs(const ListedStripe& theirs, const ListedStripe& ours) {
  const Stripe& their_shares = theirs.record.stripe;
  const Stripe& our_shares = ours.record.stripe;
  if (!has_outdated(fork_.tip, our_shares, their_shares)) {
    if (can_read(our_shares) || !can_read(their_shares)) return false;
    return !has_outdated(volume_.tip, their_shares, our_shares) || !copy(theirs);
  }
  if (can_read(their_shares) && count_missing(their_shares) <= count_missing(our_shares)) {
    return true;
  }
  // A repair leaves most shares as they are.
  const auto is_spared = [&](int share) {
    return our_shares.shares[share] == their_shares.shares[share] && has_share(our_shares, share);
  };
  if (our_shares.id == their_shares.id &&
      std::ranges::count_if(share_numbers(our_shares), is_spared) >=
          our_shares.coding.shares_to_read()) {
    return false;
  }
  if (copy(ours)) return false;
  if (can_read(our_shares) && !can_read(their_shares)) {
    fail(Fault::kUnavailable, "shares that another machine has encoded anew have yet to arrive");
  }
  return true;
}

// Stripes that one side has freed.

// Whether a share of it was stored in an epoch that both histories have, as far as can be told.
bool SharedStripes::is_shared(const Stripe& stripe) const {
  return std::ranges::any_of(stripe.shares, [&](const Share& share) {
    return share.member != MemberId::kNone &&
           volume_.tip.accounts_for({share.epoch, 0}) != Truth::kNo &&
           fork_.tip.accounts_for({share.epoch, 0}) != Truth::kNo;
  });
}

bool SharedStripes::has_freed(const History& history, bool lists_it,
                              const ListedStripe& stripe) const {
  return is_shared(stripe.record.stripe) && (history.divergence.freed.contains(stripe.number) ||
                                             (!history.divergence.is_complete && !lists_it));
}

// Lists a copy in the volume. It waits for backends that are away, but not for space, since nothing
// is removed until the fork is absorbed.
bool SharedStripes::copy(const ListedStripe& stripe) {
  if (!can_read(stripe.record.stripe)) return false;
  progress_("copying what another machine has freed");
  StripeRecord record;
  try {
    record = copy_stripe(stripes_, stripe.record.stripe,
                         policy_to_restore(stripe.record, metadata_.policies()));
  } catch (const Error& error) {
    if (error.fault() == Fault::kUnavailable) throw;
    log::warning("data that one of two machines has freed cannot be copied: {}", error.what());
    return false;
  }
  if (const JobTransaction job = metadata_.begin_job(); job->stripe(stripe.number)) {
    replace_stripe(job, metadata_.runtime(), stripe.number, record);
  } else {
    job->put_stripe(stripe.number, record);
  }
  stripes_.damage().forget(stripe.record.stripe.id);
  metadata_.commit_if_heavy();
  return true;
}

void SharedStripes::read_base(History& history) {
  if (history.base) return;
  history.base = metadata_.make_scratch();
  const auto upkeep = metadata_.hold_log_upkeep();
  read_runs(metadata_.replicas(), history.divergence.base, [&](const Record& record) {
    const Table table = table_of(record.key);
    if (table == Table::kInode || table == Table::kExtent) history.base->load(record);
  });
}

bool SharedStripes::mend_volume() {
  const StripeSet held = held_stripes(*metadata_.view());
  const auto is_needed = [&](StripeNumber number) {
    return held.contains(number) || !metadata_.view()->extents_in(number, 1).empty();
  };
  StripeSet lost;
  std::set<InodeId> doubtful;
  walk_stripes(metadata_.catalog(), [&](const ListedStripe& stripe) {
    const bool is_listed = theirs_.stripe(stripe.number).has_value();
    if (!has_freed(fork_, is_listed, stripe) || !is_needed(stripe.number) || copy(stripe)) return;
    follow_moves(stripe.number, doubtful);
    if (!is_needed(stripe.number)) return;
    lost.add({stripe.number, 1});
    note_missing(stripe.record.stripe);
  });
  const auto is_own = [&](Epoch epoch) { return went_on_in(epoch, volume_.tip, fork_.tip); };
  for (const InodeId file : doubtful) {
    const LiveView view = metadata_.view();
    const std::vector<Extent> extents = fill_in(*view, file, lost, theirs_, is_own);
    if (!extents.empty()) add_uncertain_version(theirs_, file, *view->inode(file), extents);
  }
  return lost.empty();
}

// Points the volume's files at where the fork has moved their bytes.
void SharedStripes::follow_moves(StripeNumber number, std::set<InodeId>& doubtful) {
  read_base(fork_);
  metadata_.commit_if_heavy();
  const JobTransaction job = metadata_.begin_job();
  for (const Extent& extent : job->extents_in(number)) {
    const std::vector<Extent> parts = find_elsewhere(theirs_, extent);
    if (parts.empty()) continue;
    if (!has_same_bytes(*job, extent, theirs_, *fork_.base)) {
      doubtful.insert(extent.inode);
      continue;
    }
    for (const Extent& part : parts) {
      if (!job->stripe(part.stripe)) job->put_stripe(part.stripe, *theirs_.stripe(part.stripe));
      job->map(part);
    }
  }
}

void SharedStripes::note_missing(const Stripe& stripe) {
  for (const int share : share_numbers(stripe)) {
    if (!has_share(stripe, share)) stripes_.damage().note_read(stripe, share);
  }
}

void SharedStripes::mend_tree(Catalog& tree) {
  StripeSet seen;
  StripeSet lost;
  std::set<InodeId> doubtful;
  const auto is_lost = [&](StripeNumber number) {
    if (metadata_.view()->stripe(number)) return false;
    const std::optional<StripeRecord> record = tree.stripe(number);
    return !record || (has_freed(volume_, false, {number, *record}) && !copy({number, *record}));
  };
  walk_extents(tree, InodeId::kNone, [&](const Extent& extent) {
    if (!seen.contains(extent.stripe) && is_lost(extent.stripe)) lost.add({extent.stripe, 1});
    seen.add({extent.stripe, 1});
    if (!lost.contains(extent.stripe)) return;
    read_base(volume_);
    const LiveView view = metadata_.view();
    const std::vector<Extent> parts = find_elsewhere(*view, extent);
    if (parts.empty()) return;
    if (!has_same_bytes(tree, extent, *view, *volume_.base)) {
      doubtful.insert(extent.inode);
      return;
    }
    for (const Extent& part : parts) {  // the first takes the place of `extent`
      tree.load({make_key(Table::kExtent, part.inode, part.offset), to_wire(part)});
    }
  });
  const auto is_own = [&](Epoch epoch) { return went_on_in(epoch, fork_.tip, volume_.tip); };
  for (const InodeId file : doubtful) {
    const std::vector<Extent> extents = fill_in(tree, file, lost, *metadata_.view(), is_own);
    if (!extents.empty()) add_uncertain_version(tree, file, *tree.inode(file), extents);
  }
}

}  // namespace strewfs
