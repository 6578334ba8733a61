// Rebuilds a fork whose base the volume has merged and trimmed. Three sets of records are
// at hand:
//
//   own      the fork's runs after the gap. They have the last word on each key that they hold,
//            and hold all that the fork changed.
//   donor    the base, with the volume's own changes merged in.
//   remains  all of the fork's runs that survive. Those before the gap may be out of date.
//
// The own records are laid over the donor, and the result is copied out from the root down. That
// walk drops what either side left without a name, and counts the links anew. An inode that the
// fork changed and the walk did not reach is given its name back, with its parents. Both sides
// draw inode and stripe numbers far apart, so one number never means two things.
//
// A file that the fork changed takes from the donor only the extents that the own records leave
// open. Unless those are known to date from before the fork, the file is marked as uncertain.

#include "jobs/history/fork_rebuild.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <ranges>
#include <set>

#include "base/wire.h"
#include "jobs/history/snapshot_table.h"
#include "log/runs.h"

namespace strewfs {
namespace {

constexpr std::size_t kRebuildBatch = 1024;
constexpr const char* kNamelessFolder = "lost+found";

// `name` and `suffix`, with a number if that is taken, and cut to the longest that a name may be.
std::string find_free_name(Catalog& catalog, InodeId parent, std::string_view name,
                           std::string_view suffix) {
  for (int number = 1;; ++number) {
    const std::string end =
        fmt::format("{}{}", number > 1 ? fmt::format(".{}", number) : "", suffix);
    std::string candidate = std::string(name.substr(0, NAME_MAX - end.size())) + end;
    if (!catalog.entry(parent, candidate)) return candidate;
  }
}

void load_entry(Catalog& catalog, const Entry& entry) {
  catalog.load({make_key(Table::kEntry, entry.parent, entry.name), to_wire(entry)});
}

void unload_entry(Catalog& catalog, const Entry& entry) {
  catalog.load({make_key(Table::kEntry, entry.parent, entry.name), std::nullopt});
}

void mark_as_uncertain(Catalog& catalog, InodeId file) {
  for (Entry& entry : catalog.entries_of(file)) {
    if (entry.name.ends_with(kUncertainSuffix)) continue;
    unload_entry(catalog, entry);
    entry.name = find_free_name(catalog, entry.parent, entry.name, kUncertainSuffix);
    load_entry(catalog, entry);
  }
}

class ForkRebuild {
 public:
  ForkRebuild(Metadata& metadata, const Progress& progress, const Commit& fork,
              std::unique_ptr<Catalog> donor, const Commit& head)
      : metadata_(metadata),
        progress_(progress),
        head_(head),
        fork_(fork),
        donor_(std::move(donor)) {}

  std::unique_ptr<Catalog> run(const std::vector<Run>& gap) {
    read_what_survives(gap);
    copy_tree(InodeId::kRoot, *find_inode(InodeId::kRoot));
    walk_catalog(*own_, make_key(Table::kInode), [&](const Record& record) {
      const InodeId id{key_number(record.key, 0)};
      if (from_wire<Inode>(record.content()).links > 0) attach(id);
    });
    for (const InodeId file : uncertain_) mark_as_uncertain(*result_, file);
    result_->load({make_key(Table::kCounters), to_wire(counters_)});
    return std::move(result_);
  }

 private:
  void read_what_survives(const std::vector<Run>& gap) {
    const auto is_missing = [&](const Run& run) { return std::ranges::count(gap, run) > 0; };
    const std::vector<Run> own(std::ranges::find(fork_.runs, gap.back()) + 1, fork_.runs.end());
    std::vector<Run> survivors = fork_.runs;
    std::erase_if(survivors, is_missing);
    read_runs(metadata_.replicas(), survivors,
              [&](const Record& record) { remains_->load(record); });
    const RecordSink keep = [&](const Record& record) { result_->load(record); };
    walk_catalog(*donor_, make_key(Table::kStripe), keep);
    walk_catalog(*remains_, make_key(Table::kSnapshot), keep);
    walk_catalog(*remains_, make_key(Table::kStripe), [&](const Record& record) {
      if (!result_->get(record.key)) keep(record);
    });
    counters_.last_number =
        std::max(donor_->counters().last_number, remains_->counters().last_number);
    read_runs(metadata_.replicas(), own, [&](const Record& record) { lay_over(record); });
  }

  // The donor keeps its inodes and extents, to be compared with the fork's.
  void lay_over(const Record& record) {
    const Table table = table_of(record.key);
    if (table == Table::kStripe && record.value) result_->load(record);
    if (table == Table::kStripe && !record.value) {
      freed_.add({StripeNumber{key_number(record.key, 0)}, 1});
    }
    if (table == Table::kInode) (record.value ? own_ : donor_)->load(record);
    if (table == Table::kXattr) donor_->load(record);
    if (table == Table::kEntry) lay_entry_over(record);
    if (table == Table::kExtent) {
      own_->load(record);
      const std::optional<std::string> former = donor_->get(record.key);
      if (former && own_->inode(InodeId{key_number(record.key, 0)}) &&
          is_from_before_fork(from_wire<Extent>(*former).stripe)) {
        donor_->load({record.key, std::nullopt});
      }
    }
  }

  // The volume may have moved what the fork names. A file's other names may be links, and stay.
  void lay_entry_over(const Record& record) {
    if (record.value) {
      const auto entry = from_wire<Entry>(record.content());
      const std::optional<Inode> inode = find_inode(entry.inode);
      if (inode && (S_ISDIR(inode->mode) || inode->links == 1)) {
        for (const Entry& other : donor_->entries_of(entry.inode)) unload_entry(*donor_, other);
      }
    }
    donor_->load(record);
  }

  std::optional<Inode> find_inode(InodeId id) {
    const std::optional<Inode> own = own_->inode(id);
    return own ? own : donor_->inode(id);
  }

  // Whether the fork has all of the volume's commits of the epoch that stored the stripe.
  bool is_from_before_fork(StripeNumber number) {
    const std::optional<StripeRecord> record = donor_->stripe(number);
    if (!record) return false;
    CommitId last{last_epoch_of(record->stripe), head_.id.sequence};
    const auto next = std::ranges::upper_bound(head_.lineage, last.epoch, {}, &CommitId::epoch);
    if (next != head_.lineage.end()) last.sequence = next->sequence - 1;
    return fork_.accounts_for(last) == Truth::kYes || remains_->stripe(number);
  }

  // Copies an inode that has no name yet, and all below it.
  void copy_tree(InodeId top, const Inode& top_inode) {
    copy_inode(top, top_inode);
    for (std::vector<InodeId> due{top}; !due.empty();) {
      const InodeId parent = due.back();
      due.pop_back();
      progress_("rebuilding another machine's history");
      walk_catalog(*donor_, make_key(Table::kEntry, parent), [&](const Record& record) {
        auto entry = from_wire<Entry>(record.content());
        entry.parent = parent;
        entry.name = key_name(record.key, 1);
        const std::optional<Inode> inode = find_inode(entry.inode);
        const bool is_copied = result_->inode(entry.inode).has_value();
        if (!inode || (is_copied && S_ISDIR(inode->mode))) return;
        if (!is_copied) copy_inode(entry.inode, *inode);
        if (S_ISDIR(inode->mode)) due.push_back(entry.inode);
        link(entry);
      });
    }
  }

  void link(const Entry& entry) {
    load_entry(*result_, entry);
    const InodeId counted = S_ISDIR(entry.type) ? entry.parent : entry.inode;
    Inode inode = *result_->inode(counted);
    ++inode.links;
    result_->load({make_key(Table::kInode, counted), to_wire(inode)});
  }

  // Gives an inode that the walk did not reach the name that it last had, and so its parents.
  void attach(InodeId id) {
    std::vector<Entry> path;  // upwards
    std::set<InodeId> climbed;
    for (; !result_->inode(id); id = path.back().parent) {
      climbed.insert(id);
      std::optional<Entry> entry = donor_->entry_of(id);
      if (!entry) entry = remains_->entry_of(id);
      if (!entry || climbed.contains(entry->parent)) {
        entry = {.parent = nameless_folder(),
                 .name = std::to_string(static_cast<std::uint64_t>(id)),
                 .inode = id};
      }
      path.push_back(*entry);
    }
    for (Entry& entry : std::views::reverse(path)) {
      if (result_->inode(entry.inode)) continue;  // it came with its parent
      std::optional<Inode> inode = find_inode(entry.inode);
      if (!inode) inode = remains_->inode(entry.inode);
      add_tree(entry, inode.value_or(private_folder()));
    }
  }

  void add_tree(Entry entry, const Inode& inode) {
    copy_tree(entry.inode, inode);
    entry.name = find_free_name(*result_, entry.parent, entry.name, "");
    entry.position = ++counters_.last_number;
    entry.type = inode.mode & S_IFMT;
    link(entry);
  }

  // For a folder whose own mode is lost.
  Inode private_folder() {
    Inode folder = *find_inode(InodeId::kRoot);
    folder.mode = S_IFDIR | 0700;
    return folder;
  }

  InodeId nameless_folder() {
    if (nameless_folder_ == InodeId::kNone) {
      nameless_folder_ = InodeId{++counters_.last_number};
      add_tree({InodeId::kRoot, kNamelessFolder, nameless_folder_}, private_folder());
    }
    return nameless_folder_;
  }

  void copy_inode(InodeId id, Inode inode) {
    const std::uint64_t expected_bytes = std::exchange(inode.mapped_bytes, 0);
    if (!own_->inode(id)) {
      copy_donors_extents(id, inode);
    } else if (!copy_own_extents(id, inode, expected_bytes)) {
      uncertain_.push_back(id);
    }
    inode.links = S_ISDIR(inode.mode) ? 2 : 0;
    result_->load({make_key(Table::kInode, id), to_wire(inode)});
    walk_catalog(*donor_, make_key(Table::kXattr, id),
                 [&](const Record& record) { result_->load(record); });
    ++counters_.inodes;
    counters_.mapped_bytes += inode.mapped_bytes;
  }

  // The fork did not change the file, but may have moved its bytes out of a stripe to free that.
  void copy_donors_extents(InodeId id, Inode& inode) {
    walk_extents(*donor_, id, [&](const Extent& extent) {
      if (freed_.contains(extent.stripe)) {
        for (const Extent& moved : own_->extents(id, extent.range())) {
          fill(moved.clip(extent.range()), inode);
        }
      }
      fill(extent, inode);
    });
  }

  // True if the file is certain to be as the fork had it.
  bool copy_own_extents(InodeId id, Inode& inode, std::uint64_t expected_bytes) {
    walk_extents(*own_, id, [&](const Extent& extent) { fill(extent, inode); });
    // The expected bytes may include leftovers, which are not copied.
    expected_bytes = std::min(expected_bytes, inode.size_bytes);
    if (inode.mapped_bytes == expected_bytes) return true;
    const std::optional<Inode> other = donor_->inode(id);
    const bool is_same = other && have_same_contents(*other, inode);
    bool is_certain = true;
    walk_extents(*donor_, id, [&](const Extent& extent) {
      if (fill(extent, inode) && !is_same && !is_from_before_fork(extent.stripe))
        is_certain = false;
    });
    if (inode.mapped_bytes == expected_bytes) return is_certain;
    walk_extents(*remains_, id, [&](const Extent& extent) { fill(extent, inode); });
    return false;
  }

  // Maps the parts of `extent` that lie within the file and are holes so far. True if there are
  // any.
  bool fill(const Extent& extent, Inode& inode) {
    const Range range = extent.range().intersect({0, inode.size_bytes});
    if (range.size == 0 || !result_->stripe(extent.stripe)) return false;
    const std::uint64_t before = inode.mapped_bytes;
    std::uint64_t from = range.offset;
    const auto map_up_to = [&](std::uint64_t end) {
      if (end <= from) return;
      const Extent part = extent.clip({from, end - from});
      result_->load({make_key(Table::kExtent, part.inode, part.offset), to_wire(part)});
      inode.mapped_bytes += part.size;
    };
    for (const Extent& mapped : result_->extents(extent.inode, range)) {
      map_up_to(mapped.offset);
      from = mapped.range().end();
    }
    map_up_to(range.end());
    return inode.mapped_bytes > before;
  }

  Metadata& metadata_;
  const Progress& progress_;
  const Commit& head_;
  const Commit& fork_;
  const std::unique_ptr<Catalog> donor_;
  const std::unique_ptr<Catalog> own_ = metadata_.make_scratch();  // inodes and extents alone
  const std::unique_ptr<Catalog> remains_ = metadata_.make_scratch();
  std::unique_ptr<Catalog> result_ = metadata_.make_scratch();
  StripeSet freed_;  // by the fork
  Counters counters_;
  std::vector<InodeId> uncertain_;
  InodeId nameless_folder_ = InodeId::kNone;
};

}  // namespace

void walk_catalog(const CatalogView& catalog, std::string_view prefix, const RecordSink& sink) {
  for (std::string from;;) {
    const std::vector<Record> batch = catalog.scan(prefix, from, kRebuildBatch);
    for (const Record& record : batch) sink(record);
    if (batch.size() < kRebuildBatch) return;
    from = batch.back().key + '\0';
  }
}

void walk_extents(Catalog& catalog, InodeId file, const std::function<void(const Extent&)>& visit) {
  const std::string prefix =
      file == InodeId::kNone ? make_key(Table::kExtent) : make_key(Table::kExtent, file);
  walk_catalog(catalog, prefix, [&](const Record& record) {
    auto extent = from_wire<Extent>(record.content());
    extent.inode = InodeId{key_number(record.key, 0)};
    extent.offset = key_number(record.key, 1);
    visit(extent);
  });
}

Epoch last_epoch_of(const Stripe& stripe) {
  return std::ranges::max(stripe.shares, {}, &Share::epoch).epoch;
}

bool have_same_contents(const Inode& one, const Inode& other) {
  // A file of format 1 has no version until it is written to.
  if (one.version != UniqueId::kNone || other.version != UniqueId::kNone) {
    return one.version == other.version;
  }
  return one.size_bytes == other.size_bytes && one.modified == other.modified;
}

void add_uncertain_version(Catalog& catalog, InodeId file, Inode inode,
                           const std::vector<Extent>& extents) {
  std::optional<Entry> entry = catalog.entry_of(file);
  if (!entry) return;
  Counters counters = catalog.counters();
  entry->inode = InodeId{++counters.last_number};
  entry->position = ++counters.last_number;
  std::string_view name = entry->name;
  if (name.ends_with(kUncertainSuffix)) name.remove_suffix(kUncertainSuffix.size());
  entry->name = find_free_name(catalog, entry->parent, name, kUncertainSuffix);
  load_entry(catalog, *entry);
  inode.links = 1;
  inode.mapped_bytes = 0;
  for (const Extent& extent : extents) {
    catalog.load({make_key(Table::kExtent, entry->inode, extent.offset), to_wire(extent)});
    inode.mapped_bytes += extent.size;
  }
  catalog.load({make_key(Table::kInode, entry->inode), to_wire(inode)});
  ++counters.inodes;
  counters.mapped_bytes += inode.mapped_bytes;
  catalog.load({make_key(Table::kCounters), to_wire(counters)});
}

std::unique_ptr<Catalog> rebuild_fork(Metadata& metadata, const Progress& progress,
                                      const Commit& fork, const std::vector<Run>& gap,
                                      std::unique_ptr<Catalog> donor, const Commit& head) {
  return ForkRebuild(metadata, progress, fork, std::move(donor), head).run(gap);
}

}  // namespace strewfs
