#include "daemon/join/joined_stripes.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "jobs/condemned.h"
#include "jobs/history/diff.h"
#include "jobs/rewrite.h"
#include "pool/numbered_names.h"

namespace strewfs {
namespace {

bool have_same_bytes(const CatalogView& one, const CatalogView& other, InodeId file) {
  const std::optional<Inode> first = one.inode(file);
  const std::optional<Inode> second = other.inode(file);
  return first && second && have_same_contents(*first, *second);
}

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

// A repair leaves some shares as they were, so the oldest dates the encoding.
Epoch epoch_of_encoding(const Stripe& stripe) {
  Epoch first{UINT64_MAX};
  for (const Share& share : stripe.shares) {
    if (share.member != MemberId::kNone) first = std::min(first, share.epoch);
  }
  return first;
}

// Each side may have rebuilt other shares of one encoding, and condemned those that they replace.
StripeRecord join_repairs(const std::optional<StripeRecord>& base, const StripeRecord& ours,
                          StripeRecord theirs) {
  std::vector<Share>& shares = theirs.stripe.shares;
  const bool has_base = base && base->stripe.id == theirs.stripe.id;
  for (std::size_t i = 0; i < shares.size(); ++i) {
    const Share& own = ours.stripe.shares.at(i);
    const bool is_newer = has_base && shares[i] == base->stripe.shares.at(i)
                              ? own != shares[i]
                              : own.epoch > shares[i].epoch;
    const bool is_free = own.member == shares[i].member ||
                         std::ranges::count(shares, own.member, &Share::member) == 0;
    if (is_newer && is_free && own.member != MemberId::kNone) shares[i] = own;
  }
  return theirs;
}

}  // namespace

JoinedStripes::JoinedStripes(Metadata& metadata, StripeStore& stripes, const Progress& progress,
                             const Joining& joining)
    : metadata_(metadata), stripes_(stripes), progress_(progress), joining_(joining) {
  for (const ForkSide* side : {&joining.ours, &joining.theirs}) {
    if (side == &joining.ours && !joining.is_ours_trusted) continue;
    side->catalog->for_each(make_key(Table::kCondemned), [&](const Record& record) {
      for (const CondemnedObject& object : from_wire<Condemned>(record.content()).objects) {
        condemned_.add(object.name);
      }
    });
  }
  condemned_.seal();
  for_each_difference(
      *joining.ours.catalog, *joining.theirs.catalog, make_key(Table::kStripe),
      [&](const std::string& key, const StoredValue& ours, const StoredValue& theirs) {
        const StripeNumber number{key_number(key, 0)};
        if (ours && theirs) {
          list_unless_condemned(number, choose(number, from_wire<StripeRecord>(*ours),
                                               from_wire<StripeRecord>(*theirs)));
          return;
        }
        // Listed, a forged record would have this machine decrypt what its author cannot.
        const auto record = from_wire<StripeRecord>(ours ? *ours : *theirs);
        const Keyring& ring = *metadata.replicas().keys().ring;
        if (theirs || joining.is_ours_trusted ||
            ring.holds(joining.ours.tip.key_number, record.stripe.key_number)) {
          list_own(number, record);
        }
      });
  for (const auto& [number, doomed] : doomed_)
    joining.result.put({make_key(Table::kStripe, number)});
}

// One side alone lists it, so it is new there or freed on the other. A base that is too old cannot
// tell which, if the stripe dates from an epoch that both have.
void JoinedStripes::list_own(StripeNumber number, const StripeRecord& record) {
  list_unless_condemned(number, record);
  const CommitId first_of_epoch{epoch_of_encoding(record.stripe), 0};
  if (const std::optional<StripeRecord> base = joining_.base.catalog->stripe(number)) {
    // The other side has removed the shares that it knew of, and no longer lists as condemned.
    const std::vector<CondemnedObject> known = objects_of(base->stripe);
    const auto is_left = [&](const CondemnedObject& share) {
      return is_condemned(share.name) ||
             std::ranges::count(known, share.name, &CondemnedObject::name) == 0;
    };
    doomed_[number] = {record, std::ranges::count_if(objects_of(record.stripe), is_left) >=
                                   record.stripe.coding.shares_to_read()};
  } else if (!joining_.base.is_exact &&
             joining_.ours.tip.accounts_for(first_of_epoch) != Truth::kNo &&
             joining_.theirs.tip.accounts_for(first_of_epoch) != Truth::kNo) {
    doomed_.try_emplace(number, Doomed{record, true});
  }
}

void JoinedStripes::list_unless_condemned(StripeNumber number, const StripeRecord& record) {
  const auto is_doomed = [&](const CondemnedObject& share) { return is_condemned(share.name); };
  if (std::ranges::any_of(objects_of(record.stripe), is_doomed)) doomed_[number] = {record, true};
  joining_.result.put({make_key(Table::kStripe, number), to_wire(record)});
}

StripeRecord JoinedStripes::choose(StripeNumber number, const StripeRecord& ours,
                                   const StripeRecord& theirs) const {
  if (!joining_.is_ours_trusted) return theirs;
  // A side may have it from a journal that held only its beginning. The longer serves both.
  if (ours.stripe.size_bytes != theirs.stripe.size_bytes) {
    return ours.stripe.size_bytes > theirs.stripe.size_bytes ? ours : theirs;
  }
  const std::optional<StripeRecord> base = joining_.base.catalog->stripe(number);
  if (base && base->stripe == theirs.stripe) return ours;
  if (base && base->stripe == ours.stripe) return theirs;
  if (ours.stripe.is_gone() || theirs.stripe.is_gone()) {
    // Only what the other side has stored anew outlasts it.
    const bool is_renewed = ours.stripe.id != theirs.stripe.id ||
                            revisions_of(ours.stripe) != revisions_of(theirs.stripe);
    return is_renewed == ours.stripe.is_gone() ? theirs : ours;
  }
  if (ours.stripe.id == theirs.stripe.id) return join_repairs(base, ours, theirs);
  if (base && base->stripe.id == theirs.stripe.id) return ours;
  if (base && base->stripe.id == ours.stripe.id) return theirs;
  return epoch_of_encoding(ours.stripe) > epoch_of_encoding(theirs.stripe) ? ours : theirs;
}

bool JoinedStripes::can_read(const Stripe& stripe, Away away) {
  if (!on_hand_) {
    NameSet names;
    const std::vector<std::string> problems =
        list_shares(metadata_, progress_,
                    [&](const Member&, const ObjectInfo& object) { names.add(object.name); });
    if (!problems.empty()) fail(Fault::kUnavailable, "a listing fails ({})", join(problems, "; "));
    names.seal();
    on_hand_ = std::move(names);
  }
  const Membership membership = metadata_.replicas().membership();
  const std::vector<Member*> online = metadata_.replicas().online();
  const auto is_there = [&](const CondemnedObject& share) {
    return on_hand_->contains(share.name) ||
           (away == Away::kHasIt && membership.contains(share.member) &&
            std::ranges::count(online, share.member, &Member::id) == 0);
  };
  return std::ranges::count_if(objects_of(stripe), is_there) >= stripe.coding.shares_to_read();
}

bool JoinedStripes::has(StripeNumber number) {
  const auto doomed = doomed_.find(number);
  if (doomed == doomed_.end()) {
    const std::optional<StripeRecord> listed = joining_.result->stripe(number);
    return listed && !listed->stripe.is_gone();
  }
  const auto& [record, may_be_late] = doomed->second;
  return !record.stripe.is_gone() && (may_be_late || can_read(record.stripe, Away::kHasIt));
}

// `side` has the extent's bytes at the same place in the file if it has the same version of the
// file, or has not written to it since the base had that very extent.
std::vector<Extent> JoinedStripes::find_moved(const CatalogView& tree, const Extent& extent,
                                              const CatalogView& side) const {
  const CatalogView& base = *joining_.base.catalog;
  if (!have_same_bytes(tree, side, extent.inode)) {
    const std::vector<Extent> former = find_same_range(base, extent);
    const auto is_same = [&](const Extent& part) { return part == extent.clip(part.range()); };
    if (former.empty() || !std::ranges::all_of(former, is_same) ||
        !have_same_bytes(base, side, extent.inode)) {
      return {};
    }
  }
  const std::vector<Extent> parts = find_same_range(side, extent);
  const auto is_safe = [&](const Extent& part) {
    const std::optional<StripeRecord> listed = joining_.result->stripe(part.stripe);
    return listed && !listed->stripe.is_gone();
  };
  return std::ranges::all_of(parts, is_safe) ? parts : std::vector<Extent>();
}

StripeSet JoinedStripes::follow_moves(Draft& tree) const {
  StripeSet needed;
  tree->for_each(make_key(Table::kExtent), [&](const Record& record) {
    const Extent extent = to_extent(record);
    std::vector<Extent> parts;
    if (doomed_.contains(extent.stripe)) {
      parts = find_moved(*tree, extent, *joining_.theirs.catalog);
      if (parts.empty() && joining_.is_ours_trusted) {
        parts = find_moved(*tree, extent, *joining_.ours.catalog);
      }
    }
    if (parts.empty()) needed.add({extent.stripe, 1});
    for (const Extent& part : parts) {  // the first takes the place of `extent`
      tree.put({make_key(Table::kExtent, part.inode, part.offset), to_wire(part)});
      needed.add({part.stripe, 1});
    }
  });
  return needed;
}

std::set<InodeId> JoinedStripes::find_incomplete(const CatalogView& tree, const StripeSet& needed) {
  std::set<InodeId> files;
  for (const auto& [number, doomed] : doomed_) {
    if (!needed.contains(number) || has(number)) continue;
    for (const Extent& extent : tree.extents_in(number)) files.insert(extent.inode);
  }
  return files;
}

// It waits neither for space nor for a member that is away: nothing is removed or replaced until
// the fork is joined. What cannot be copied stays as it is, and gc spares the shares of a listed
// stripe.
StripeRecord JoinedStripes::save(StripeNumber number, StripeRecord record,
                                 const PolicySet& policies) {
  if (!has(number)) {
    for (Share& share : record.stripe.shares) share.member = MemberId::kNone;
    return record;
  }
  if (!can_read(record.stripe, Away::kLacksIt)) return record;
  progress_("copying what another machine has freed");
  try {
    StripeRecord copy = copy_stripe(stripes_, record.stripe, policy_to_restore(record, policies));
    stripes_.damage().forget(record.stripe.id);
    return copy;
  } catch (const Error& error) {
    if (error.fault() == Fault::kUnavailable || error.fault() == Fault::kPosix) throw;
    log::warning("data that one of two machines has freed cannot be copied: {}", error.what());
    return record;
  }
}

void JoinedStripes::keep(const StripeSet& needed, const PolicySet& policies) {
  for (const auto& [number, doomed] : doomed_) {
    if (!needed.contains(number)) continue;
    joining_.result.put(
        {make_key(Table::kStripe, number), to_wire(save(number, doomed.record, policies))});
  }
  join_chunks();
  join_condemned();
}

// Chunks are shared only among the writes of one policy and coding. Without one, bytes are merely
// stored again.
void JoinedStripes::join_chunks() {
  const auto is_usable = [&](const StoredValue& chunk, const ForkSide& side) {
    if (!chunk) return false;
    const StripeNumber number = from_wire<Extent>(*chunk).stripe;
    const std::optional<StripeRecord> before = side.catalog->stripe(number);
    const std::optional<StripeRecord> after = joining_.result->stripe(number);
    return before && after && !doomed_.contains(number) && before->policy == after->policy &&
           before->wanted == after->wanted;
  };
  joining_.theirs.catalog->for_each(make_key(Table::kChunk), [&](const Record& record) {
    if (!is_usable(record.value, joining_.theirs)) joining_.result.put({record.key});
  });
  if (!joining_.is_ours_trusted) return;
  for_each_difference(
      *joining_.base.catalog, *joining_.ours.catalog, make_key(Table::kChunk),
      [&](const std::string& key, const StoredValue& old, const StoredValue& own) {
        const StoredValue present = joining_.result->get(key);
        if (present && present != old) return;
        joining_.result.put({key, is_usable(own, joining_.ours) ? own : std::nullopt});
      });
}

// A side may have taken the first objects that it saw of the other's log for orphans.
void JoinedStripes::join_condemned() {
  Draft& result = joining_.result;
  if (joining_.is_ours_trusted) {
    for_each_difference(
        *joining_.base.catalog, *joining_.ours.catalog, make_key(Table::kCondemned),
        [&](const std::string& key, const StoredValue& old, const StoredValue& own) {
          if (!own || result->get(key) == old) result.put({key, own});
        });
  }
  result->for_each(make_key(Table::kCondemned), [&](const Record& record) {
    auto condemned = from_wire<Condemned>(record.content());
    const auto is_of_log = [](const CondemnedObject& object) {
      return object.name.starts_with(kLogFolder) || object.name.starts_with(kRunFolder);
    };
    if (std::erase_if(condemned.objects, is_of_log) == 0) return;
    result.put({record.key, condemned.objects.empty() ? StoredValue() : to_wire(condemned)});
  });
}

}  // namespace strewfs
