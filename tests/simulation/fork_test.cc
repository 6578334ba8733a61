// Whatever two machines behind a sync client do apart, each file that either fsynced is kept.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "jobs/history/fork_rebuild.h"
#include "jobs/history/snapshots.h"
#include "pool/numbered_names.h"
#include "tests/simulation/synced_machines.h"

namespace strewfs::simulation {
namespace {

using testing::_;
using testing::HasSubstr;

class Forks : public testing::TestWithParam<int>, public SyncedMachines {
 protected:
  Forks() : SyncedMachines(GetParam()) {}

  // The files that can be read, on a machine that has never seen the volume.
  std::map<std::string, std::string> read_files(Side& side, const std::string& snapshot,
                                                std::vector<Snapshot>* snapshots = nullptr) {
    Side visitor{.daemon = std::make_unique<Daemon>(config_of(fmt::format("visitor{}", ++count)),
                                                    OpenOptions{.snapshot = snapshot},
                                                    environment_of(side))};
    Vfs& vfs = visitor.daemon->vfs();
    if (snapshots != nullptr) *snapshots = all_snapshots(*vfs.catalog().view());
    std::map<std::string, std::string> files;
    for (const Entry& entry : entries_of(visitor, S_IFREG)) {
      const std::string path = snapshot + vfs.catalog().view()->path_of(entry.inode).value();
      try {
        files[path] = text_of(visitor, entry.inode);
      } catch (const Error& error) {
        // A snapshot need not keep a version that a side has overwritten or deleted.
        const bool is_superseded =
            !snapshot.empty() && base.contains(entry.inode) &&
            (first.touched.contains(entry.inode) || second.touched.contains(entry.inode));
        EXPECT_TRUE(frees_at_once || is_superseded) << path << ": " << error.what();
      }
    }
    return files;
  }

  // The same for the volume and all its snapshots.
  std::map<std::string, std::string> read_all(Side& side) {
    std::vector<Snapshot> snapshots;
    auto files = read_files(side, "", &snapshots);
    for (const Snapshot& snapshot : snapshots) files.merge(read_files(side, snapshot.name));
    return files;
  }

  void check(Side& side) {
    std::vector<Snapshot> snapshots;
    auto files = read_files(side, "", &snapshots);
    const auto has = [&](const std::string& text) {
      return std::ranges::any_of(files, [&](const auto& file) { return file.second == text; });
    };
    for (const auto& [id, text] : base) {
      if (first.touched.contains(id) || second.touched.contains(id)) continue;
      EXPECT_TRUE(has(text)) << "a file that neither side touched: " << text.substr(0, 8);
    }
    for (const Snapshot& snapshot : snapshots) files.merge(read_files(side, snapshot.name));
    bool has_uncertain = false;
    for (const auto& [path, text] : files) {
      has_uncertain = has_uncertain || path.ends_with(kUncertainSuffix);
      EXPECT_TRUE(versions.contains(text) || path.ends_with(kUncertainSuffix))
          << path << " is a mix";
    }
    for (const Side& author : sides) {
      for (const auto& [id, text] : author.written) {
        // The bytes from before the fork may be freed; or, if the fork came amid a mount, their
        // extents may be trimmed.
        const bool is_at_risk =
            author.appended.contains(id) && (frees_at_once || (forks_amid_mount && has_uncertain));
        EXPECT_TRUE(has(text) || is_at_risk)
            << "lost, of " << author.name << ": " << text.substr(0, 8);
      }
    }
  }
};

TEST_P(Forks, EveryFsyncedFileIsInTheVolumeOrASnapshot) {
  mount(first);
  work(first, chance.between(5, 60));
  fork();
  for (Side& side : sides) {
    work(side, chance.one_in(2) ? chance.between(1, 4) : chance.between(30, 90));
    for (int mounts = chance.one_in(12) ? 70 : chance.between(0, 3); mounts > 0; --mounts) {
      mount(side);
    }
    unmount(side);
  }
  Side& opener = chance.pick(sides);
  if (chance.one_in(2)) {
    sync(chance.between(1, 2), /*deletes=*/false);
    try {
      mount(opener);
      opener.daemon->run_periodic_tasks();
      collect(opener, std::chrono::hours(1));
    } catch (const Error& error) {
      EXPECT_EQ(error.fault(), Fault::kUnavailable) << error.what();
    }
    unmount(opener);
  }
  sync();
  read_files(opener, "");
  mount(opener);
  opener.daemon->run_periodic_tasks();
  clock.sleep_for(std::chrono::hours(1));
  EXPECT_THAT(collect(opener, {}).notes, testing::Not(testing::Contains(HasSubstr("another"))));
  unmount(opener);
  sync();
  for (Side& side : sides) {
    mount(side);
    unmount(side);
    sync();
  }
  check(chance.pick(sides));
}

TEST_P(Forks, MountsThatRunWhileTheirFoldersAreJoinedLoseNothing) {
  mount(first);
  work(first, chance.between(5, 40));
  fork();
  for (Side& side : sides) work(side, chance.one_in(2) ? 2 : 60);
  sync();
  for (int round = 0; round < 4; ++round) {
    clock.sleep_for(std::chrono::seconds(19));
    for (Side& side : sides) side.daemon->run_periodic_tasks();
    sync();
  }
  for (Side& side : sides) side.daemon.reset();
  sync();
  Side& opener = chance.pick(sides);
  mount(opener);
  opener.daemon->run_periodic_tasks();
  collect(opener, {});
  unmount(opener);
  check(opener);
}

// One side moves a file out of a stripe and frees that, while the other may append to the file.
TEST_P(Forks, ACompactionLosesNothingInWhateverOrderItArrives) {
  frees_at_once = true;
  mount(first);
  const InodeId kept = make(first, {InodeId::kRoot, "kept"}, S_IFREG | 0644);
  const InodeId dropped = make(first, {InodeId::kRoot, "dropped"}, S_IFREG | 0644);
  write(first, kept, 0);
  first.daemon->vfs().contents().write(dropped, 0, as_bytes(std::string(20'000, 'd')));
  first.daemon->commit();
  fork();
  Side& compactor = chance.pick(sides);
  Side& other = &compactor == &first ? second : first;
  compactor.daemon->vfs().names().unlink({InodeId::kRoot, "dropped"});
  ASSERT_EQ(collect(compactor, {}).compacted_stripes, 1);
  if (chance.one_in(2)) write(other, kept, base[kept].size());
  const std::string expected = text_of(other, kept);
  for (Side& side : sides) {
    side.daemon->commit();
    if (chance.one_in(3)) renew(side);
    for (int mounts = chance.between(0, 3); mounts > 0; --mounts) mount(side);
    unmount(side);
  }
  Side& opener = chance.pick(sides);
  sync(1, /*deletes=*/chance.one_in(2), /*late=*/chance.one_in(2) ? "data/" : "");
  absorb_all(opener);
  sync();
  absorb_all(opener);
  EXPECT_THAT(read_all(opener), testing::Contains(testing::Pair(_, expected)));
}

TEST_P(Forks, AFileOfManyExtentsOutlivesTheRunsThatDescribedIt) {
  mount(first);
  const InodeId file = make(first, {InodeId::kRoot, "log"}, S_IFREG | 0644);
  for (int appends = chance.between(33, 50); appends > 0; --appends) {
    write(first, file, text_of(first, file).size());
    first.daemon->commit();
  }
  fork();
  first.daemon->vfs().names().unlink({InodeId::kRoot, "log"});
  first.daemon->commit();
  renew(first);
  write(second, file, base[file].size());
  for (Side& side : sides) unmount(side);
  sync();
  Side& opener = chance.pick(sides);
  absorb_all(opener);
  EXPECT_THAT(read_all(opener),
              testing::Contains(testing::Pair(testing::EndsWith("/log"), second.written[file])));
}

TEST_P(Forks, MachinesThatBothAbsorbAForkSettle) {
  mount(first);
  work(first, chance.between(5, 20));
  fork();
  for (Side& side : sides) {
    work(side, chance.between(1, 40));
    unmount(side);
  }
  std::array<CommitId, 2> changes;
  for (int round = 0; round < 5; ++round) {
    sync();
    changes = {absorb_all(first), absorb_all(second)};
  }
  EXPECT_EQ(changes[0], changes[1]);
  std::vector<Snapshot> snapshots;
  read_files(first, "", &snapshots);
  EXPECT_LE(snapshots.size(), 1);
  check(chance.pick(sides));
}

using PinnedBeforeFork = Forks;

// Either side may be the one that goes on, and the deletions may come with the rest or after it.
TEST_P(PinnedBeforeFork, ASnapshotOutlastsTheOtherSidesTrimmingOfItsRuns) {
  frees_at_once = false;
  mount(first);
  work(first, 10);
  const InodeId bulk = make(first, {InodeId::kRoot, "bulk"}, S_IFDIR | 0755);
  for (int i = 0; i < 1100; ++i) {
    make(first, {bulk, fmt::format("{:250}", i)},
         S_IFIFO | 0644);  // too much to be merged for a pin
  }
  first.daemon->commit();
  fork();
  const InodeId file = make(first, {InodeId::kRoot, "only in the snapshot"}, S_IFREG | 0644);
  write(first, file, 0);
  const std::string text = text_of(first, file);
  first.daemon->maintain(nullptr, [](MetadataWriter& metadata, StripeStore&, const Progress& told) {
    create_snapshot(metadata, told, "kept");
  });
  first.daemon->vfs().names().unlink({InodeId::kRoot, "only in the snapshot"});
  work(second, 3);
  for (Side& side : sides) renew(side);
  for (int mounts = 0; mounts < 3; ++mounts) mount(sides.at(GetParam() % 2));
  for (Side& side : sides) unmount(side);

  const bool deletes_at_once = GetParam() / 2 == 0;
  sync(1, deletes_at_once);
  absorb_all(first);
  sync();
  const std::string name = deletes_at_once ? "kept-rebuilt" : "kept";
  EXPECT_EQ(read_files(first, name)[name + "/only in the snapshot"], text);
}

INSTANTIATE_TEST_SUITE_P(Orders, PinnedBeforeFork, testing::Range(0, 4));

// FORK_SEEDS asks for a longer run.
int count_fork_seeds() {
  const char* wanted = std::getenv("FORK_SEEDS");
  return wanted == nullptr ? 60 : std::stoi(wanted);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Forks, testing::Range(0, count_fork_seeds()));

using LongLife = Forks;

TEST_P(LongLife, TheLogIsTrimmedThoughItsRunsAreOlderThanItsLineage) {
  for (int mounts = 1; mounts <= 300; ++mounts) {
    mount(first);
    if (mounts % 3 == 0) edit(first);
  }
  renew(first);
  const FakeBackend::Objects objects = first.backends[0]->objects();
  EXPECT_LT(std::ranges::count_if(objects,
                                  [](const auto& object) {
                                    return object.first.starts_with(kLogFolder) ||
                                           object.first.starts_with(kRunFolder);
                                  }),
            5);
}

INSTANTIATE_TEST_SUITE_P(Seeds, LongLife, testing::Values(0));

}  // namespace
}  // namespace strewfs::simulation
