// Two machines write apart, on copies of the backends that a sync client then joins. Each seed
// draws what both do, and the order in which their objects arrive.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <set>

#include "base/log.h"
#include "base/wire.h"
#include "jobs/gc/gc.h"
#include "jobs/history/fork_rebuild.h"
#include "jobs/history/snapshots.h"
#include "jobs/repair/log_repair.h"
#include "pool/numbered_names.h"
#include "tests/simulation/world.h"
#include "tests/unit/support/fake_backend.h"

namespace strewfs::simulation {
namespace {

using Access = OpenOptions::Access;
using testing::_;
using testing::HasSubstr;

constexpr int kBackends = 3;

// A machine, with its own copy of the backends.
struct Side {
  std::string name;
  std::array<std::shared_ptr<FakeBackend>, kBackends> backends;
  std::unique_ptr<Daemon> daemon;
  std::map<InodeId, std::string> written;  // since the fork, and not deleted
  std::set<InodeId> touched;
  std::set<InodeId> appended;  // to bytes from before the fork
};

class Forks : public testing::TestWithParam<int> {
 protected:
  Forks() {
    log::set_level(log::Level::kOff);
    for (Side& side : sides) {
      for (auto& backend : side.backends) backend = std::make_shared<FakeBackend>(clock);
    }
    initialise_volume(config_of("first"), environment_of(first));
  }

  Config config_of(const std::string& machine) const {
    return parse_config(fmt::format("state_dir: {}\nbackends: {{b0: b0, b1: b1, b2: b2}}", machine),
                        directory.path() + "/volume.yaml");
  }

  Environment environment_of(Side& side) {
    return {.runtime = {clock, *random, /*threaded=*/false},
            .open_backend = [&side](const BackendConfig& backend) {
              return side.backends.at(std::stoul(backend.name.substr(1)));
            }};
  }

  void mount(Side& side) {
    unmount(side);
    side.daemon = std::make_unique<Daemon>(
        config_of(side.name), OpenOptions{.access = Access::kWrite, .break_lease = true},
        environment_of(side));
  }

  static void unmount(Side& side) {
    if (const auto daemon = std::move(side.daemon)) daemon->close();
  }

  // Files

  std::string draw_text() {
    clock.sleep_for(std::chrono::milliseconds(1));
    return fmt::format("<{}>{}", ++count, std::string(chance.below(3000), 'x'));
  }

  static std::string text_of(Side& side, InodeId file) {
    return image_of(side.daemon->vfs(), file).bytes;
  }

  void write(Side& side, InodeId file, std::uint64_t offset) {
    side.daemon->vfs().contents().write(file, offset, as_bytes(draw_text()));
    side.written[file] = text_of(side, file);
    side.touched.insert(file);
    versions.insert(side.written[file]);
  }

  static InodeId make(Side& side, Place place, std::uint32_t mode) {
    Names& names = side.daemon->vfs().names();
    const InodeId id{names.make(place, {.mode = mode}).st_ino};
    names.forget(id, 1);
    return id;
  }

  static std::vector<Entry> entries_of(Side& side, std::uint32_t type) {
    std::vector<Entry> found;
    const LiveView view = side.daemon->metadata().view();
    for (std::vector<InodeId> due{InodeId::kRoot}; !due.empty();) {
      const InodeId parent = due.back();
      due.pop_back();
      for (const Entry& entry : view->entries(parent, 0, Catalog::kAll)) {
        if (entry.type == S_IFDIR) due.push_back(entry.inode);
        if (entry.type == type) found.push_back(entry);
      }
    }
    return found;
  }

  void edit(Side& side) {
    Names& names = side.daemon->vfs().names();
    const std::vector<Entry> folders = entries_of(side, S_IFDIR);
    const std::vector<Entry> files = entries_of(side, S_IFREG);
    const InodeId parent =
        folders.empty() || chance.one_in(3) ? InodeId::kRoot : chance.pick(folders).inode;
    const std::string name = fmt::format("n{}", chance.below(60));  // the sides may both take it
    const std::uint64_t kind = files.empty() ? 0 : chance.below(8);
    try {
      if (kind <= 1) write(side, make(side, {parent, name}, S_IFREG | 0644), 0);
      if (kind == 2) make(side, {parent, name}, S_IFDIR | 0755);
      if (kind == 3 && !folders.empty()) {
        const Entry& folder = chance.pick(folders);
        chance.one_in(2)
            ? names.remove_directory({folder.parent, folder.name})
            : names.rename({folder.parent, folder.name}, {parent, name}, RenameMode::kNoReplace);
      }
      if (kind <= 3) return;
      const Entry& file = chance.pick(files);
      side.touched.insert(file.inode);
      if (kind == 4) names.rename({file.parent, file.name}, {parent, name}, RenameMode::kNoReplace);
      if (kind == 5) {
        names.unlink({file.parent, file.name});
        side.written.erase(file.inode);
      }
      if (kind >= 6) {
        if (base.contains(file.inode)) side.appended.insert(file.inode);
        const std::size_t size = text_of(side, file.inode).size();
        write(side, file.inode, kind == 6 ? size : chance.below(size));
      }
    } catch (const Error& error) {
      if (error.fault() != Fault::kPosix) throw;  // the name is taken, or the folder is not empty
    }
  }

  void work(Side& side, int steps) {
    for (; steps > 0; --steps) {
      edit(side);
      if (steps == 1 || !chance.one_in(4)) side.daemon->commit();
      if (chance.one_in(4)) side.daemon->run_periodic_tasks();
      if (chance.one_in(20)) mount(side);
      if (chance.one_in(40)) renew(side);
      if (chance.one_in(30)) collect(side, frees_at_once ? Duration() : std::chrono::hours(1));
    }
  }

  static void renew(Side& side) {
    side.daemon->maintain(nullptr, [](MetadataWriter& metadata, StripeStore&,
                                      const Progress& progress) { renew_log(metadata, progress); });
  }

  static GcReport collect(Side& side, Duration grace) {
    GcReport report;
    side.daemon->maintain(
        nullptr, [&](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
          report = collect_garbage(metadata, stripes, progress, grace);
        });
    return report;
  }

  // Mounts for long enough to take in the other histories. Gives the last commit with a change.
  CommitId absorb_all(Side& side) {
    mount(side);
    CommitId last_change;
    side.daemon->maintain(nullptr, [&](MetadataWriter& metadata, StripeStore&, const Progress&) {
      last_change = metadata.head().last_change;
    });
    unmount(side);
    return last_change;
  }

  // The sync client

  // Carries across one in `odds` of the new objects, and perhaps the deletions. Nothing new in the
  // folder `late` is carried.
  void sync(int odds = 1, bool deletes = true, std::string_view late = "") {
    for (int i = 0; i < kBackends; ++i) {
      for (Side& side : sides) {
        const FakeBackend::Objects source = side.backends[i]->objects();
        (&side == &first ? second : first).backends[i]->tamper([&](FakeBackend::Objects& target) {
          for (const auto& object : source) {
            if (!late.empty() && object.first.starts_with(late)) continue;
            if (!synced[i].contains(object.first) && chance.one_in(odds)) {
              target.insert(object);
              synced[i].insert(object.first);
            }
          }
          if (!deletes) return;
          std::erase_if(target, [&](const auto& object) {
            return synced[i].contains(object.first) && !source.contains(object.first);
          });
        });
      }
    }
  }

  // Checks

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

  void fork() {
    for (const Entry& file : entries_of(first, S_IFREG))
      base[file.inode] = text_of(first, file.inode);
    if (!forks_amid_mount) unmount(first);
    first.written.clear();
    first.touched.clear();
    sync();
    if (!forks_amid_mount) mount(first);
    mount(second);
  }

  Chance chance{static_cast<std::uint64_t>(GetParam())};
  std::unique_ptr<Random> random =
      make_stream_random(Key(sha256(as_bytes(to_wire(chance.draw())))));
  FakeClock clock;
  ScratchDirectory directory;
  std::array<Side, 2> sides{Side{.name = "first"}, Side{.name = "second"}};
  Side& first = sides[0];
  Side& second = sides[1];
  std::array<std::set<ObjectName>, kBackends> synced;
  bool frees_at_once = chance.one_in(4);
  const bool forks_amid_mount = chance.one_in(3);
  std::map<InodeId, std::string> base;
  std::set<std::string> versions;
  int count = 0;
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
  Side& mover = chance.pick(sides);
  Side& other = &mover == &first ? second : first;
  mover.daemon->vfs().names().unlink({InodeId::kRoot, "dropped"});
  ASSERT_EQ(collect(mover, {}).compacted_stripes, 1);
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
