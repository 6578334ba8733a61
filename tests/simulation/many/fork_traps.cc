// What sync folders do to the log: they fork it, and bring objects and deletions in any order.
#include "jobs/history/retention.h"
#include "jobs/history/snapshots.h"
#include "jobs/repair/log_repair.h"
#include "jobs/repair/repair.h"
#include "tests/simulation/many/trap.h"

namespace strewfs::simulation::many {
namespace {

using testing::HasSubstr;

Setting over_sync_folders(std::optional<HistoryConfig> history = std::nullopt) {
  Setting setting = household();
  setting.has_sync_folders = true;
  setting.history = history;
  return setting;
}

class SyncedHousehold : public Household {
 public:
  explicit SyncedHousehold(const Setting& first = over_sync_folders()) : Household(first) {}

  // No timer runs in these two, but for those of the other machines while this one waits.
  void commit_file(Peer& peer, const std::string& path) {
    ASSERT_DONE(save(peer, path, path));
    ASSERT_DONE(commit(peer));
  }

  // Each mount takes a higher epoch.
  void remount(Peer& peer, int times = 1) {
    for (; times > 0; --times) {
      ASSERT_DONE(unmount(peer));
      ASSERT_DONE(mount(peer));
    }
  }

  // Gives every machine the same head, which the desktop has made.
  void share(const std::string& path) {
    commit_file(desktop, path);
    desktop.daemon->end_turn();
    exchange_all();
    for (Peer& peer : peers) {
      if (peer.daemon) peer.daemon->metadata().refresh();
    }
  }

  // Trims all the runs that it has had so far.
  void renew_log_on(Peer& peer) {
    ASSERT_DONE(maintain(peer, "renewing the log",
                         [](MetadataWriter& metadata, StripeStore&, const Progress& progress) {
                           renew_log(metadata, progress);
                         }));
  }

  void expect_files(std::initializer_list<const char*> paths) {
    Contents expected;
    for (const char* path : paths) expected[path] = path;
    EXPECT_EQ(final_contents(), expected);
  }
};

class ForkTrap : public testing::Test, public SyncedHousehold {};

TEST_F(ForkTrap, AMachineThatDiesRightAfterItsFirstCommitIsJoinedThoughItsBaseIsTrimmed) {
  share("/f");
  commit_file(server, "/g");
  kill(server);
  commit_file(desktop, "/h");
  renew_log_on(desktop);
  expect_files({"/f", "/g", "/h"});
}

// The desktop's deletions reach the server before the checkpoint that allows them.
TEST_F(ForkTrap, NoCommitFollowsOneWhoseRunsAreTrimmedAlready) {
  ASSERT_DONE(unmount(laptop));
  share("/e");
  share("/f");
  std::vector<ObjectName> trimmed = head_of(*server.daemon).objects();
  trimmed.pop_back();
  commit_file(desktop, "/h");
  renew_log_on(desktop);
  for (const BackendConfig& backend : config.backends) {
    for (const ObjectName& name : trimmed) {
      if (!provider(desktop, backend.name).objects.contains(name)) {
        provider(server, backend.name).objects.erase(name);
      }
    }
  }

  ASSERT_DONE(save(server, "/g", "/g"));
  EXPECT_THAT(outcome_of(commit(server)), HasSubstr("let it finish"));
  expect_files({"/e", "/f", "/g", "/h"});
}

TEST_F(ForkTrap, AForkIsJoinedThoughTheLineageNoLongerRecallsWhereItBegan) {
  ASSERT_DONE(unmount(server));
  share("/f");
  commit_file(laptop, "/g");
  const CommitId fork = head_of(*laptop.daemon).id;
  ASSERT_DONE(unmount(laptop));
  commit_file(desktop, "/h");
  remount(desktop, 70);
  renew_log_on(desktop);
  ASSERT_EQ(head_of(*desktop.daemon).accounts_for(fork), Truth::kUnknown);
  expect_files({"/f", "/g", "/h"});
}

// The laptop remembers its commit, and would take its absence for a rollback.
TEST_F(ForkTrap, GcSparesAHistoryThatHasChangedNothing) {
  ASSERT_DONE(unmount(server));
  share("/f");
  remount(laptop);
  ASSERT_DONE(unmount(laptop));
  ASSERT_DONE(forget(desktop, laptop));
  remount(desktop, 4);
  exchange_all();
  ASSERT_DONE(collect(desktop));
  exchange_all();
  ASSERT_DONE(mount(laptop));
  expect_files({"/f"});
}

TEST_F(ForkTrap, GcSparesAHistoryThatHasArrivedOnOneBackendOnly) {
  ASSERT_DONE(unmount(server));
  share("/f");
  commit_file(laptop, "/g");
  const Commit fork = head_of(*laptop.daemon);
  kill(laptop);
  remount(desktop, 4);
  for (Peer* peer : {&laptop, &desktop}) peer->sync_clients.front().exchange(chance, 1);
  ASSERT_DONE(collect(desktop));

  ASSERT_EQ(head_of(*desktop.daemon).accounts_for(fork.id), Truth::kNo);
  for (const strewfs::Run& run : fork.named_runs()) {
    if (run.epoch != fork.id.epoch) continue;
    EXPECT_TRUE(provider(desktop, "b0").objects.contains(run.part_name(0))) << run.part_name(0);
  }
  expect_files({"/f", "/g"});
}

TEST_F(ForkTrap, ACommitThatArrivesBeforeItsSharesIsNoDamage) {
  commit_file(desktop, "/f");
  desktop.daemon->end_turn();
  for (const BackendConfig& backend : config.backends) {
    for (const auto& object : provider(desktop, backend.name).objects) {
      if (!epoch_of_share(object.first)) provider(server, backend.name).objects.insert(object);
    }
  }
  settle();
  Bytes bytes(2);
  EXPECT_THROW(server.daemon->vfs().reader().read(show(server).at("/f").id, 0, bytes), Error);
  settle();
  EXPECT_EQ(server.daemon->status().stats.damaged_stripes, 0U);

  exchange_all();
  EXPECT_EQ(contents_on(server), (Contents{{"/f", "/f"}}));
  expect_files({"/f"});
}

// Machines that chose differently would each trim the pin that the other has kept.
TEST(TwinPoints, EveryJoinKeepsTheSamePinWhicheverSideIsHigher) {
  for (const bool is_desktop_higher : {false, true}) {
    SyncedHousehold home(over_sync_folders(
        HistoryConfig{.keep = std::chrono::days(30), .every = std::chrono::seconds(2)}));
    const auto first_point = [](Peer& peer) {
      return points_of(*peer.daemon->vfs().catalog().view()).at(0);
    };
    home.share("/f");
    ASSERT_DONE(home.save(home.server, "/g", "/g"));
    for (Peer* peer : {&home.desktop, &home.server}) {
      ASSERT_DONE(
          home.maintain(*peer, "job", [](MetadataWriter&, StripeStore&, const Progress&) {}));
    }
    const Snapshot one = first_point(home.desktop);
    const Snapshot other = first_point(home.server);
    ASSERT_EQ(one.time, other.time);
    ASSERT_NE(one.kept_at, other.kept_at);
    home.remount(is_desktop_higher ? home.desktop : home.server, 4);

    home.expect_files({"/f", "/g"});
    EXPECT_EQ(first_point(home.laptop).kept_at, std::min(one.kept_at, other.kept_at));
  }
}

TEST(TwinPoints, OfOneInstantButOfDifferentStatesBothStay) {
  SyncedHousehold home;
  ASSERT_DONE(home.save(home.desktop, "/g", "/g"));
  ASSERT_DONE(home.save(home.server, "/h", "/h"));
  std::vector<Snapshot> points;
  for (Peer* peer : {&home.desktop, &home.server}) {
    ASSERT_DONE(home.maintain(
        *peer, "point", [&](MetadataWriter& metadata, StripeStore&, const Progress& progress) {
          metadata.commit();
          PinnedCommit pinned = pin_head(metadata, progress);
          pinned.snapshot.name = "noon";
          pinned.snapshot.time = {.seconds = 1};
          points.push_back(store_pinned(metadata, std::move(pinned)));
        }));
  }

  home.expect_files({"/g", "/h"});
  const std::vector<Snapshot> joined = all_snapshots(*home.laptop.daemon->vfs().catalog().view());
  for (const Snapshot& point : points) {
    const auto is_it = [&](const Snapshot& other) {
      return other.name.starts_with("noon") && other.last_file_change == point.last_file_change;
    };
    EXPECT_EQ(std::ranges::count_if(joined, is_it), 1);
  }
}

void free_behind_their_backs(SyncedHousehold& home, const std::string& path) {
  home.discard(home.desktop, path);
  ASSERT_DONE(home.forget(home.desktop, home.laptop));
  ASSERT_DONE(home.forget(home.desktop, home.server));
  ASSERT_DONE(home.collect(home.desktop));
}

void expect_incomplete(Household& home, const std::string& bytes) {
  EXPECT_THAT(home.final_contents(),
              testing::ElementsAre(testing::Pair(HasSubstr("/f (incomplete "), bytes)));
}

TEST(ForgottenMachine, ItsFileIsNamedIncompleteWhicheverSideIsHigher) {
  for (const bool is_desktop_higher : {false, true}) {
    SyncedHousehold home;
    home.share("/f");
    ASSERT_DONE(home.patch(home.server, "/f", 2, "more"));
    ASSERT_DONE(home.commit(home.server));
    free_behind_their_backs(home, "/f");
    home.remount(is_desktop_higher ? home.desktop : home.server, 8);
    expect_incomplete(home, std::string(2, 0) + "more");
  }
}

TEST(ForgottenMachine, ItsJournalDoesNotCountOnAStripeThatIsListedOnlyForASnapshot) {
  SyncedHousehold home;
  home.share("/f");
  ASSERT_DONE(home.create_snapshot(home.laptop, "before"));
  ASSERT_DONE(home.patch(home.laptop, "/f", 2, "more"));
  ASSERT_DONE(home.unmount(home.laptop, /*leaves_unsent=*/true));
  free_behind_their_backs(home, "/f");
  expect_incomplete(home, std::string(2, 0) + "more");
}

TEST(ForgottenMachine, WhatItHasEncodedAnewIsNotTakenForFreedWhileItsSharesAreLate) {
  SyncedHousehold home;
  home.share("/f");
  ASSERT_DONE(home.patch(home.server, "/f", 2, "more"));
  ASSERT_DONE(home.commit(home.server));
  for (const BackendConfig& backend : home.config.backends) {
    ASSERT_DONE(home.maintain(
        home.server, "repair",
        [&](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
          std::erase_if(home.provider(home.server, backend.name).objects, [](const auto& object) {
            return epoch_of_share(object.first).has_value();
          });
          repair(metadata, stripes, progress, {});
        }));
  }
  home.server.daemon->end_turn();
  free_behind_their_backs(home, "/f");
  for (const BackendConfig& backend : home.config.backends) {
    for (const auto& object : home.provider(home.server, backend.name).objects) {
      if (object.first.starts_with(kLogFolder) || object.first.starts_with(kRunFolder)) {
        home.provider(home.desktop, backend.name).objects.insert(object);
      }
    }
  }
  home.remount(home.desktop);
  ASSERT_NE(head_of(*home.desktop.daemon).last_join, CommitId());
  EXPECT_EQ(home.final_contents(), (Contents{{"/f", "/fmore"}}));
}

}  // namespace
}  // namespace strewfs::simulation::many
