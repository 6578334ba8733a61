// What must hold of a machine at any time, and of all of them once every fault has ended.
#include "fs/history_nodes.h"
#include "jobs/history/snapshot_table.h"
#include "jobs/scrub/scrub.h"
#include "tests/simulation/many/fleet.h"

namespace strewfs::simulation::many {
namespace {

// Longer than any pause that a failure has left, or than the background jobs rest.
constexpr Duration kRoundOfRest = std::chrono::minutes(6);
// A sole writer that let its lease lapse would take another, and commit that.
constexpr Duration kRoundWithinLease = std::chrono::seconds(25);
constexpr int kQuietRounds = 2;
constexpr int kMostRounds = 24;

InodeId look_up(Vfs& vfs, Place place) {
  const std::optional<Stat> stat = vfs.names().lookup(place);
  if (!stat) refuse(ENOENT);
  return InodeId{stat->st_ino};
}

}  // namespace

void Fleet::check_versions(const Shown& shown, const std::string& where) {
  for (const auto& [path, file] : shown) {
    if (is_conflict_copy(path)) versions.note_copy(file.serial);
    if (!is_named_incomplete(path) || versions.has_holes(file.serial)) continue;
    journal.note("incomplete file seen", path);
    versions.note_holes(file.serial);
    if (std::ranges::none_of(peers, &Peer::is_uncovered)) {
      journal.violate("\"{}\" {} lacks parts, though every base was to be held", path, where);
    }
  }
  versions.check_shown(shown, where, log_suffix);
}

Shown Fleet::show(Peer& peer) {
  Shown shown;
  try {
    Vfs& vfs = peer.daemon->vfs();
    shown = walk_tree(vfs);
    check_versions(shown, "on " + peer.name);
    for (const OpenFile& file : peer.open_files) {
      const Serial serial = serial_of(vfs.attributes().get(file.id));
      if (versions.are_alike(serial, file.serial)) continue;
      journal.violate("{} has \"{}\" open, which has gone from version {} to {}", peer.name,
                      file.path, fmt::underlying(file.serial), fmt::underlying(serial));
    }
  } catch (const std::exception& error) {
    journal.violate("{} shows no sound tree: {}", peer.name, error.what());
  }
  return shown;
}

bool Fleet::is_clear(const Peer& peer) {
  return !peer.line->cut && peer.out_of_reach.empty() && !peer.mishap &&
         std::ranges::all_of(setting.layout.backends, [&](const Layout::Backend& backend) {
           return provider(peer, backend.name).weather == Weather::kFine;
         });
}

// A read that fails takes in the newest commit, so the file may be another version afterwards.
void Fleet::read_file(Peer& peer, InodeId id, Serial serial, const std::string& where,
                      bool must_work) {
  Vfs& vfs = peer.daemon->vfs();
  const CommitId before = head_of(*peer.daemon).id;
  const auto has_moved_on = [&] { return head_of(*peer.daemon).id != before; };
  const InodeId inode{vfs.attributes().get(id).st_ino};
  const std::vector<Extent> extents = vfs.catalog().view()->extents(inode, {0, UINT64_MAX});
  try {
    Bytes bytes(versions.bytes_of(serial).size() + 1);
    bytes.resize(vfs.reader().read(id, 0, bytes));
    if (!has_moved_on()) versions.check_bytes(serial, as_text(bytes), where);
  } catch (const Error& error) {
    if (must_work) journal.violate("{} cannot be read: {}", where, error.what());
  }
  if (!has_moved_on()) return;
  // A base holds stripes, but not their shares: a job may encode one anew under its number.
  const auto is_listed = [&](const Extent& extent) {
    return vfs.catalog().view()->stripe(extent.stripe).has_value();
  };
  if (must_work && !std::ranges::all_of(extents, is_listed))
    journal.violate("{} could not be read at the commit that it showed", where);
  refuse(EAGAIN);
}

void Fleet::read_all(Peer& peer) {
  // With sync folders, a commit may arrive before its shares.
  const bool must_work =
      is_clear(peer) && (is_converged_ || (!peer.is_uncovered && !setting.has_sync_folders));
  work(peer, "reading", [&](Daemon& daemon) {
    if (must_work) daemon.status();  // which sees the backends return
    const Shown shown = show(peer);
    check_records(*daemon.vfs().catalog().view(), shown);
    const bool holds_base = must_work && (!daemon.read_only() || is_converged_);
    for (const auto& [path, file] : shown) {
      if (file.is_directory()) continue;
      read_file(peer, file.id, file.serial, fmt::format("\"{}\" on {}", path, peer.name),
                holds_base);
    }
    for (const OpenFile& file : peer.open_files) {
      if (peer.is_uncovered) versions.note_holes(file.serial);
      read_file(peer, file.id, file.serial, fmt::format("open \"{}\" on {}", file.path, peer.name),
                holds_base);
      if (daemon.vfs().attributes().get(file.id).st_nlink == 0) journal.note("nameless file read");
    }
  });
}

// Across a fork, only the grace guards what a machine needs whose base the other side does not
// hold. Its files are then named incomplete, but a snapshot cannot be changed.
bool Fleet::may_lose_parts_of_snapshots() const {
  return setting.has_sync_folders && std::ranges::any_of(peers, &Peer::is_uncovered) &&
         (has_cut_grace_short || config.gc_grace < std::chrono::hours(1));
}

void Fleet::check_by_scrub(Peer& peer) {
  ScrubReport report;
  peer.daemon->inspect(nullptr,
                       [&](Metadata& metadata, StripeStore& stripes, const Progress& progress) {
                         report = scrub(metadata, stripes, progress, {});
                       });
  if (report.cold_mount_failure) journal.violate("scrub finds: {}", *report.cold_mount_failure);
  const std::set<std::string>& lost = report.unreadable_files.first;
  const auto is_in_snapshot = [](const std::string& path) { return !path.starts_with('/'); };
  if (!lost.empty() && may_lose_parts_of_snapshots() && std::ranges::all_of(lost, is_in_snapshot)) {
    return journal.note("snapshot damaged across a fork");
  }
  if (report.damaged_stripes == 0 && lost.empty()) return;
  // The first shares to arrive of a forgotten machine's fork are orphans to the other side.
  if (lost.empty() && may_lose_parts_of_snapshots() && journal.tally().contains("machine forget")) {
    return journal.note("share swept across a fork");
  }
  const std::set<std::string>& found = lost.empty() ? report.problems.first : lost;
  journal.violate("scrub finds damage: {}", found.empty() ? "in a stripe" : *found.begin());
}

// Before all is merged, another machine may have deleted a snapshot that this one still lists.
void Fleet::read_snapshots(Peer& peer) {
  const Failure failure = work(peer, "reading snapshots", [&](Daemon& daemon) {
    Vfs& vfs = daemon.vfs();
    std::map<std::string, Shown> missing = promised_snapshots_;
    const std::vector<Snapshot> listed = all_snapshots(*vfs.catalog().view());
    for (const Snapshot& snapshot : listed) {
      const InodeId folder = look_up(vfs, {InodeId::kRoot, kHistoryFolderName});
      Shown shown = walk_tree(vfs, look_up(vfs, {folder, snapshot.name}));
      // What is salvaged of a journal whose base is gone says by its name that it lacks parts.
      std::erase_if(shown, [&](const auto& file) {
        return snapshot.is_other_state() && file.first.ends_with(".partial");
      });
      const std::string where = fmt::format("in {} on {}", snapshot.name, peer.name);
      check_versions(shown, where);
      const auto promised = missing.extract(snapshot.name);
      // Two machines may take points of different states at one instant.
      const std::pair key(snapshot.name + snapshot.last_file_change.name(), snapshot.time);
      const Shown& expected =
          promised ? promised.mapped() : seen_snapshots_.try_emplace(key, shown).first->second;
      if (const auto difference = find_difference(expected, shown)) {
        journal.violate("{}, {}", where, *difference);
      }
      for (const auto& [path, file] : shown) {
        if (file.is_directory() || !is_converged_) continue;
        read_file(peer, file.id, file.serial, fmt::format("\"{}\" {}", path, where),
                  !may_lose_parts_of_snapshots());
      }
      journal.note(snapshot.is_point() ? "point verified" : "snapshot verified");
    }
    if (is_converged_ && !missing.empty()) {
      journal.violate("the snapshot {} is lost", missing.begin()->first);
    }
  });
  if (failure && is_converged_) journal.violate("a snapshot cannot be read: {}", failure->what());
}

void Fleet::calm_down() {
  journal.note("all is calm");
  network.drop_late_calls();
  for (Peer& peer : peers) {
    peer.mishap.reset();
    for (const Layout::Backend& backend : setting.layout.backends) {
      provider(peer, backend.name).weather = Weather::kFine;
    }
  }
  for (Peer& peer : peers) {
    mend_line(peer);
    work(peer, "status", [](Daemon& daemon) { daemon.status(); });
    close_files(peer);
  }
}

// A mount that has to stop says so, and its user mounts again.
void Fleet::publish_all(Peer& peer) {
  Failure failure;
  // A join waits for an hour for what another machine may yet store.
  for (int tries = setting.has_sync_folders ? 14 : 3; tries > 0; --tries) {
    exchange_all();
    if (!peer.daemon) failure = mount(peer, /*break_lease=*/!setting.has_many_writers);
    if (peer.daemon && (peer.daemon->is_offline() || peer.daemon->read_only())) pass(kRoundOfRest);
    if (peer.daemon) failure = commit(peer);
    if (!failure && peer.writes() && !peer.daemon->is_offline()) return;
    if (failure && failure->to_errno() == EROFS && peer.is_uncovered) unmount(peer);
    pass(kRoundOfRest);
  }
  journal.violate("{} cannot publish, though all is calm: {}", peer.name,
                  failure ? failure->what() : "it does not write");
}

void Fleet::await_rest() {
  std::set<CommitId> heads;
  for (int round = 0, quiet = 0; quiet < kQuietRounds && !journal.violation(); ++round) {
    if (round == kMostRounds) return journal.violate("idle machines go on committing");
    exchange_all();
    clock.sleep_for(setting.has_many_writers ? kRoundOfRest : kRoundWithinLease);
    ++quiet;
    for (Peer& peer : peers) {
      if (!peer.daemon) continue;
      tick(peer);
      if (after_idle_tick) after_idle_tick(peer);
      const bool is_new = heads.insert(head_of(*peer.daemon).id).second && round > 0;
      if (is_new || !peer.daemon->vfs().catalog().branch_state().is_empty) quiet = 0;
    }
  }
}

void Fleet::converge() {
  calm_down();
  if (!setting.has_many_writers) {
    for (Peer& peer : peers) {
      if (peer.daemon) unmount(peer, /*leaves_unsent=*/true);
    }
  }
  for (Peer& peer : peers) {
    publish_all(peer);
    if (setting.has_many_writers) continue;
    await_rest();
    if (peer.daemon) unmount(peer);
  }
  if (!setting.has_many_writers) publish_all(peers.front());
  await_rest();
}

Shown Fleet::check_outcome() {
  converge();
  if (journal.violation()) return {};
  is_converged_ = true;
  Shown outcome;
  bool has_joined_forks = false;
  visit([&](Peer& visitor) {
    outcome = show(visitor);
    has_joined_forks = head_of(*visitor.daemon).last_join != CommitId();
    read_all(visitor);
    read_snapshots(visitor);
    const Image image = image_of(visitor.daemon->vfs());
    for (Peer& peer : peers) {
      if (!peer.daemon || &peer == &visitor) continue;
      const Shown shown = show(peer);
      check_records(*peer.daemon->vfs().catalog().view(), shown);
      if (const auto difference = strewfs::find_difference(image, image_of(peer.daemon->vfs()))) {
        journal.violate("{} shows another tree than the backends: {}", peer.name, *difference);
      }
    }
    check_by_scrub(visitor);
  });
  is_converged_ = false;
  for (const auto& [path, file] : outcome) {
    journal.trace("outcome", path, std::to_string(fmt::underlying(file.serial)));
    if (!is_conflict_copy(path)) continue;
    journal.note(path.ends_with(log_suffix) ? "conflict copy of a database" : "conflict copy");
  }
  if (has_joined_forks) journal.note("fork joined");
  // The anchors go with a machine that is forgotten, so its fork is joined from an older base.
  if (has_joined_forks && journal.tally().contains("machine forget"))
    versions.note_revival_of_all();
  using Joins = Versions::Joins;
  const Joins joins = peers.size() > 2 ? Joins::kMayCross : Joins::kOfTwoMachines;
  if (!journal.violation())
    versions.check_outcome(outcome, has_joined_forks ? joins : Joins::kNone);
  return outcome;
}

}  // namespace strewfs::simulation::many
