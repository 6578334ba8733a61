#include "fs/rebase.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "fs/overlap.h"
#include "fs/tree.h"
#include "merge/merge.h"
#include "meta/changes.h"

namespace strewfs {
namespace {

constexpr std::size_t kComparedAtOnce = 1024;
const std::string kEndOfKeys = "\xff";

// Every commit has marks, and an unmount stores the usage.
bool is_bookkeeping(std::string_view key) {
  return key == make_key(Table::kSetting, "marks") || key == make_key(Table::kSetting, "usage");
}

bool is_work_of_job(const Record& theirs, bool was_there) {
  const Table table = table_of(theirs.key);
  if (table == Table::kStripe) return was_there;
  if (table == Table::kSetting) return !is_bookkeeping(theirs.key);
  return table == Table::kCondemned || table == Table::kSnapshot || table == Table::kHold;
}

// What a branch has changed in the volume's own tables that still holds on another base.
struct OwnRecords {
  Changes listings;  // of the stripes that this machine has stored
  Changes others;
};

OwnRecords find_own_records(const Changes& base, const Catalog& ours, const CatalogView& theirs,
                            const Packer& packer, const std::set<StripeNumber>& lost) {
  OwnRecords own;
  for (const auto& [key, before] : table_in(base, Table::kStripe)) {
    const StripeNumber number{key_number(key, 0)};
    const std::optional<StripeRecord> stripe = ours.stripe(number);
    if (before || !stripe || lost.contains(number)) continue;
    // A copy of the state directory may have published its beginning.
    const std::optional<StripeRecord> twin = theirs.stripe(number);
    if (!twin || twin->stripe.is_gone() || twin->stripe.size_bytes < stripe->stripe.size_bytes) {
      own.listings[key] = ours.get(key);
    }
  }
  for (const auto& [key, before] : table_in(base, Table::kChunk)) {
    const std::optional<std::string> value = ours.get(key);
    if (theirs.get(key) != before) continue;
    const StripeNumber stripe = value ? from_wire<Extent>(*value).stripe : StripeNumber();
    if (!value || packer.unlisted(stripe) != nullptr ||
        own.listings.contains(make_key(Table::kStripe, stripe))) {
      own.others[key] = value;
    }
  }
  for (const auto& [key, before] : table_in(base, Table::kSetting)) {
    if (!is_bookkeeping(key) && theirs.get(key) == before) own.others[key] = ours.get(key);
  }
  return own;
}

// A restore moves what it replaces into a directory with no name, and open files with it.
bool may_cut_off(const ChangeSet& theirs, const Catalog& catalog) {
  bool is_found = false;
  theirs.for_each([&](const Record& record) {
    if (is_found || !record.value || table_of(record.key) != Table::kEntry) return;
    const Entry entry = to_entry(record);
    is_found = catalog.inode(entry.inode) && !catalog.path_of(entry.parent);
  });
  return is_found;
}

// The log is not encrypted, so it gets no names.
void report(const Merged& merged) {
  if (!merged.conflicts.empty()) {
    log::warning(
        "another machine has changed the same files; `strewfs conflicts` lists the {} kept",
        count_of(merged.conflicts.size(), "version"));
  }
  if (!merged.incomplete.empty()) {
    log::warning("parts of {} were freed while this machine was away; see `strewfs conflicts`",
                 count_of(merged.incomplete.size(), "file"));
  }
}

}  // namespace

Rebase::Rebase(Vfs& vfs, bool has_landed)
    : vfs_(vfs),
      tree_(*vfs.tree_),
      has_landed_(has_landed),
      theirs_(tree_.begin()->make_scratch()) {}

std::optional<std::string> Rebase::base_value(Catalog& catalog, const std::string& key) const {
  const Branch& branch = catalog.branch();
  if (const auto sent = branch.sent().find(key); has_landed_ && sent != branch.sent().end()) {
    return sent->second;
  }
  std::optional<Record> base = branch.base_record(key);
  return base ? std::move(base->value) : catalog.get(key);
}

void Rebase::add_if_changed(const Record& theirs, const std::optional<std::string>& base) {
  if (theirs.value == base) return;
  theirs_.put(theirs);
  has_work_of_jobs_ |= is_work_of_job(theirs, base.has_value());
}

// Runs that were merged also have what is older than the base.
void Rebase::read_changes(const Feed& feed) {
  std::vector<Record> batch;
  const auto add_batch = [&] {
    const UserTransaction transaction = tree_.begin();
    for (const Record& record : std::exchange(batch, {})) {
      add_if_changed(record, base_value(*transaction, record.key));
    }
  };
  feed([&](const Record& record) {
    batch.push_back(record);
    if (batch.size() == kComparedAtOnce) add_batch();
  });
  add_batch();
}

void Rebase::read_whole(const Feed& feed) {
  Changes batch;
  std::string from;
  feed([&](const Record& record) {
    if (batch.size() == kComparedAtOnce) {
      compare(std::exchange(batch, {}), std::exchange(from, record.key), record.key);
    }
    batch.emplace_hint(batch.end(), record.key, record.value);
  });
  compare(batch, from, kEndOfKeys);
}

// `theirs` is all that they have in [from, to).
void Rebase::compare(const Changes& theirs, std::string from, const std::string& to) {
  while (from < to) {
    const UserTransaction transaction = tree_.begin();
    std::vector<Record> live = transaction->scan_range(from, to, kComparedAtOnce);
    const std::string end = live.size() == kComparedAtOnce ? live.back().key + '\0' : to;
    Changes base = transaction->branch().base_records(from, end);
    for (auto& [key, value] : base) value = base_value(*transaction, key);
    for (Record& record : live) base.try_emplace(std::move(record.key), std::move(record.value));

    for (auto record = theirs.lower_bound(from); record != theirs.lower_bound(end); ++record) {
      const auto known = base.extract(record->first);
      add_if_changed({record->first, record->second}, known ? known.mapped() : std::nullopt);
    }
    for (const auto& [key, value] : base) add_if_changed({key}, value);
    from = end;
  }
}

std::map<StripeNumber, Stripe> Rebase::uploads() {
  const UserTransaction transaction = tree_.begin();
  std::map<StripeNumber, Stripe> stripes = tree_.packer().stored_stripes();
  const std::string prefix = make_key(Table::kStripe);
  for (const auto& [key, unused] :
       transaction->branch().base_records(prefix, end_of_prefix(prefix))) {
    const StripeNumber number{key_number(key, 0)};
    const std::optional<StripeRecord> record = transaction->stripe(number);
    if (record && !base_value(*transaction, key)) stripes.emplace(number, record->stripe);
  }
  return stripes;
}

std::map<StripeNumber, StripeRecord> Rebase::dropped() {
  const UserTransaction transaction = tree_.begin();
  const auto is_changed = [&](const Extent& extent) {
    return transaction->branch().base_record(make_key(Table::kInode, extent.inode)).has_value();
  };
  std::map<StripeNumber, StripeRecord> stripes;
  theirs_.for_each([&](const Record& record) {
    if (table_of(record.key) != Table::kStripe || record.value) return;
    const StripeNumber number{key_number(record.key, 0)};
    const std::optional<StripeRecord> listed = transaction->stripe(number);
    if (listed && std::ranges::any_of(transaction->extents_in(number, SIZE_MAX), is_changed)) {
      stripes.emplace(number, *listed);
    }
  });
  return stripes;
}

void Rebase::apply(const Options& options) {
  Stale stale;
  UserTransaction transaction = tree_.begin();
  Catalog& catalog = *transaction;
  tree_.packer().flush_chunk_buffers();
  catalog.end_entry();
  std::set<InodeId> in_use = tree_.in_use();
  in_use.merge(vfs_.files().in_use());
  const OverlapRules rules{.in_use = in_use,
                           .policies = tree_.policies(),
                           .has_nameless_trees = tree_.has_nameless_trees(),
                           .keeps_versions_in_use = options.keeps_versions_in_use,
                           .joins_companions = options.joins_companions};
  if (options.must_merge || overlaps(theirs_, catalog, tree_.packer(), rules) ||
      (!in_use.empty() && may_cut_off(theirs_, catalog))) {
    merge(catalog, options, in_use, stale);
  } else {
    load_apart(catalog, stale);
  }
  catalog.forget_touched_stripes();
  for (const InodeId id : stale.inodes) tree_.note_changed_elsewhere(id);
  // Inside the transaction, so that an `open` which follows it can tell that pages may be stale.
  vfs_.follower_.announce(std::move(stale));
}

void Rebase::load_apart(Catalog& catalog, Stale& stale) {
  std::vector<Adjustment> adjustments;
  theirs_.for_each([&](const Record& record) {
    vfs_.follower_.note_stale(record.key, stale);
    const std::optional<Record> base = catalog.branch().base_record(record.key);
    if (!base) return catalog.load(record);
    adjustments.push_back(
        {record.key, std::string(base->content()), std::string(record.content())});
    catalog.load({record.key, adjustments.back().applied_to(catalog.get(record.key).value_or(""))});
  });
  catalog.branch().adjust(std::move(adjustments));
  catalog.skip_numbers_of(catalog);
  tree_.note_merge({}, stale);
}

void Rebase::merge(Catalog& catalog, const Options& options, const std::set<InodeId>& in_use,
                   Stale& stale) {
  Packer& packer = tree_.packer();
  const Changes replaced = catalog.branch().base_records("", kEndOfKeys);
  ChangeSet way_back(catalog.make_scratch());
  std::vector<std::string> changed;
  for (const auto& [key, value] : replaced) {
    way_back.put({key, value});
    if (table_of(key) >= Table::kConflict) changed.push_back(key);
  }
  const Overlay base(catalog, way_back);
  const Overlay theirs(base, theirs_);
  OwnRecords own = find_own_records(replaced, catalog, theirs, packer, options.lost);
  const auto has_stripe = [&](StripeNumber number) {
    const std::optional<StripeRecord> listed = theirs.stripe(number);
    return packer.unlisted(number) != nullptr || (listed && !listed->stripe.is_gone()) ||
           options.recalled.contains(number) ||
           own.listings.contains(make_key(Table::kStripe, number)) ||
           std::ranges::count(options.revived, number, &UnlistedStripe::number) > 0;
  };
  catalog.skip_numbers_of(theirs);
  const Range numbers = catalog.numbers();
  MergeOptions merge_options{.machine = options.machine,
                             .utc_offset_seconds = options.utc_offset_seconds,
                             .draw_number = [&] { return catalog.next_position(); },
                             .has_stripe = has_stripe,
                             .in_use = in_use,
                             .policies = &tree_.policies(),
                             .keeps_versions_in_use = options.keeps_versions_in_use,
                             .joins_companions = options.joins_companions};
  const MergeSides sides{base, catalog, theirs, std::move(changed)};
  Merged merged = merge_trees(sides, merge_options);
  // A conflict shows that grants have not kept the two sides apart after all.
  if (!merged.conflicts.empty() && !std::exchange(merge_options.joins_companions, true)) {
    merged = merge_trees(sides, merge_options);
  }
  // As on one machine, writing to a deleted file then gives it no name.
  if (!options.keeps_versions_in_use) merged.unnamed.clear();
  for (const auto& [key, value] : table_in(merged.changes, Table::kExtent)) {
    const auto recalled =
        options.recalled.find(value ? from_wire<Extent>(*value).stripe : StripeNumber());
    if (recalled == options.recalled.end()) continue;
    own.listings[make_key(Table::kStripe, recalled->first)] = to_wire(recalled->second);
  }

  // The name that such a file gets back may lie outside its rule.
  for (auto& [id, path] : merged.unnamed) {
    path.back().inode.policy = tree_.rules().rule_of(catalog, path.back().id).path;
  }

  std::vector<std::string> stale_keys;
  const auto note_if_stale = [&](const std::string& key) {
    const auto found = merged.changes.find(key);
    const auto result = found != merged.changes.end() ? found->second : theirs.get(key);
    if (result != catalog.get(key)) stale_keys.push_back(key);
  };
  for (const auto& [key, unused] : replaced) note_if_stale(key);
  for (const auto& [key, unused] : merged.changes) note_if_stale(key);
  theirs_.for_each([&](const Record& record) { note_if_stale(record.key); });

  catalog.drop_branch(replaced);
  theirs_.for_each([&](const Record& record) { catalog.load(record); });
  for (const auto& [key, value] : own.listings) {
    const Catalog::JobScope ahead_of_user(catalog);
    catalog.apply({key, value});
  }
  for (const Changes* changes : {&std::as_const(own.others), &std::as_const(merged).changes}) {
    for (const auto& [key, value] : *changes) {
      if (value != catalog.get(key)) catalog.apply({key, value});
    }
  }
  for (const UnlistedStripe& stripe : options.revived) packer.adopt(stripe);
  packer.drop_listed();
  if (catalog.numbers() != numbers) catalog.next_position();  // so that the totals tell of them
  tree_.note_merge(merged, stale);
  vfs_.files().note_merge(merged, merge_options);
  for (const std::string& key : stale_keys) vfs_.follower_.note_stale(key, stale);
  // A file that has only moved keeps its pages.
  const std::set<InodeId> moved(stale.attributes.begin(), stale.attributes.end());
  std::erase_if(stale.inodes, [&](InodeId id) { return moved.contains(id) && tree_.is_open(id); });
  catalog.end_entry();
  if (catalog.branch().entries().empty()) catalog.branch().force_entry();
  report(merged);
}

}  // namespace strewfs
