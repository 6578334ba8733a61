// What some stories check once all machines show one tree.
#include "jobs/history/snapshot_table.h"
#include "jobs/walk.h"
#include "pool/numbered_names.h"
#include "tests/simulation/many/story.h"

namespace strewfs::simulation::many {
namespace {

// Each gc may leave something that the other machines must catch up with first.
constexpr int kMostCollections = 4;
constexpr Duration kPauseBeforeNextJoin = std::chrono::seconds(15);

// Words for something that is stored, and that no file needs.
std::optional<std::string> find_leftover(Fleet& fleet, Peer& peer) {
  const Shown shown = fleet.show(peer);
  std::set<InodeId> named;
  for (const auto& [path, file] : shown) named.insert(file.id);
  if (peer.daemon->vfs().totals().inodes != named.size()) return "a file with no name";

  const CatalogStore& catalog = peer.daemon->vfs().catalog();
  std::optional<std::string> leftover;
  std::set<ObjectName> needed;
  walk_stripes(catalog, [&](const ListedStripe& listed) {
    if (catalog.view()->extents_in(listed.number, 1).empty()) {
      leftover = "the dead stripe of " + share_name(listed.record.stripe, 0);
    }
    for (int share = 0; share < std::ssize(listed.record.stripe.shares); ++share) {
      needed.insert(share_name(listed.record.stripe, share));
    }
  });
  for (const Layout::Backend& backend : fleet.setting.layout.backends) {
    for (const auto& [name, bytes] : fleet.provider(peer, backend.name).objects) {
      if (epoch_of_share(name) && !needed.contains(name) && !leftover) leftover = name;
    }
  }
  return leftover;
}

// It also lets go of a state directory that a copy has replaced.
void mount_for_a_moment(Fleet& fleet, Peer& peer) {
  fleet.exchange_all();
  if (fleet.mount(peer)) return;
  if (fleet.has_backup) fleet.forget(peer, peer);
  fleet.unmount(peer);
}

void drop_all_snapshots(Fleet& fleet, Peer& peer) {
  const std::vector<Snapshot> listed = all_snapshots(*peer.daemon->vfs().catalog().view());
  for (const Snapshot& snapshot : listed) fleet.delete_snapshot(peer, snapshot.name);
}

// Any mount may remove a conflict copy that equals its original, and give that the copy's time.
std::optional<std::string> find_change(Versions& versions, Shown before, Shown after) {
  for (const auto& [path, copy] : Shown(before)) {
    if (copy.is_directory() || !is_conflict_copy(path) || after.contains(path)) continue;
    for (auto& [other, file] : before) {
      if (other == path || parent_of(other) != parent_of(path) || file.mode != copy.mode ||
          !versions.are_alike(file.serial, copy.serial) || !after.contains(other)) {
        continue;
      }
      if (after.at(other).serial == copy.serial) after.at(other).serial = file.serial;
      before.erase(path);
      break;
    }
  }
  return find_difference(before, after);
}

}  // namespace

// The tree then stays just as each machine has left it.
void Story::check_turn_taking() {
  if (!setting.has_many_writers) return;
  Shown left = show(peers.front());
  for (int turns = 0; turns < 4 && !journal.violation(); ++turns) {
    Peer& peer = chance.pick(peers);
    exchange_all();
    if (sabotage != Sabotage::kNoLookInTurn) tick(peer);
    std::optional<std::string> difference;
    if (sabotage != Sabotage::kNoLookInTurn) difference = find_change(versions, left, show(peer));
    // Upkeep may have forked the log, and the first claim for the join may have met another's.
    if (difference && setting.has_sync_folders) {
      clock.sleep_for(kPauseBeforeNextJoin);
      tick(peer);
      difference = find_change(versions, left, show(peer));
    }
    change_files(peer);
    close_files(peer);
    left = show(peer);
    Failure failure = commit(peer);
    // A machine here oversleeps its place in the queue, so the others may all have a turn first.
    if (failure && std::string_view(failure->what()).find("keeps the lease") != std::string::npos) {
      failure = commit(peer);
    }
    if (failure) difference = failure->what();
    if (!difference) difference = find_change(versions, left, show(peer));
    if (difference) journal.violate("{} takes its turn, but {}", peer.name, *difference);
    // A sync folder carries the lease too late to keep two machines' upkeep apart.
    if (setting.has_sync_folders) peer.daemon->end_turn();
  }
  journal.note("turns taken");
}

void Story::check_space_is_freed() {
  if (setting.history) return;  // whose newest point holds what it held
  std::optional<std::string> leftover;
  Peer& collector = peers.front();
  for (Peer& peer : peers) {
    exchange_all();
    if (peer.daemon) unmount(peer);
  }
  for (int tries = 0; tries < kMostCollections; ++tries) {
    for (Peer& peer : peers) {
      if (&peer != &collector || (has_backup && tries == 0)) mount_for_a_moment(*this, peer);
    }
    exchange_all();
    if (mount(collector)) return journal.violate("{} cannot mount any more", collector.name);
    drop_all_snapshots(*this, collector);
    if (sabotage != Sabotage::kGcSkipped) collect(collector);
    leftover = find_leftover(*this, collector);
    if (!leftover) break;
    unmount(collector);
  }
  if (leftover) return journal.violate("gc leaves {}, though no base holds it", *leftover);
  exchange_all();
  read_all(collector);
  journal.note("space verified");
}

}  // namespace strewfs::simulation::many
