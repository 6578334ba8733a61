// A machine that works without its backends.
#include <filesystem>

#include "jobs/repair/repair.h"
#include "jobs/walk.h"
#include "journal/directory.h"
#include "tests/simulation/journaling.h"
#include "tests/simulation/overwrite.h"

namespace strewfs::simulation {
namespace {

std::string newest_redo_log(const Machine& machine) {
  std::string newest;
  for (const auto& entry : std::filesystem::directory_iterator(machine.state_dir)) {
    if (!entry.path().extension().string().starts_with(".redo")) continue;
    const std::string path = entry.path();
    if (std::pair(path.size(), path) > std::pair(newest.size(), newest)) newest = path;
  }
  return newest;
}

class Offline : public Journaling {
 protected:
  std::size_t count_commits_to_drain(Machine& machine) {
    mend_line(machine);
    std::set<CommitId> changes;
    for (int ticks = 0; ticks < 100 && machine.daemon->status().pending_bytes > 0; ++ticks) {
      clock.sleep_for(std::chrono::seconds(5));
      run_periodic_tasks(machine);
      changes.insert(head_of(*machine.daemon).last_change);
    }
    return changes.size();
  }
};

INSTANTIATE_TEST_SUITE_P(Local, Offline, testing::Values(true));

TEST_P(Offline, ABacklogGoesOutInBatchesAndEachStays) {
  ASSERT_OK(mount_offline(laptop));
  ASSERT_TRUE(laptop.is_offline);
  for (int i = 0; i < 10; ++i) close_a_file(laptop, fmt::format("file{}", i), 25 * kKiB);
  crash(laptop);
  ASSERT_OK(mount_offline(laptop));

  EXPECT_GE(count_commits_to_drain(laptop), 5);
  EXPECT_EQ(laptop.daemon->status().journal_bytes, 0);
  ASSERT_OK(fsync(laptop));
  ASSERT_OK(mount_reader(desktop));
}

TEST_P(Offline, AFileThatIsDeletedWhileItWaitsIsNeverUploaded) {
  ASSERT_OK(mount_offline(laptop));
  close_a_file(laptop, "brief", 200 * kKiB);
  delete_file(laptop, "brief");
  count_commits_to_drain(laptop);
  EXPECT_THAT(names_in(0, kShareFolder), testing::IsEmpty());
}

TEST_P(Offline, ACommitWithNoAnswerCountsWhetherOrNotItLanded) {
  for (const bool has_landed : {true, false}) {
    ASSERT_OK(mount_writer(laptop));
    const std::string name = has_landed ? "landed" : "lost";
    close_a_file(laptop, name);
    if (has_landed) {
      lose_the_answer_to_a_commit(laptop);
    } else {
      before_next(Verb::kPut, kLogFolder, [&] { laptop.line->cut = true; });
      ASSERT_NE(outcome(fsync(laptop)), "ok");
    }
    cut_power(laptop);

    ASSERT_OK(mount_offline(laptop));
    close_a_file(laptop, name + " and more");
    count_commits_to_drain(laptop);
    ASSERT_OK(close(laptop));
    EXPECT_TRUE(volume_has(name));
  }
}

// The redo log's note of the answer is not synced, and the journal is gone by then.
TEST_P(Offline, ItIsInNoConflictWithItsOwnLastCommit) {
  ASSERT_OK(mount_writer(laptop));
  write_and_fsync(laptop);
  sync_disk(laptop);
  crash(laptop);
  const std::string redo_log = newest_redo_log(laptop);
  damage_file(laptop, redo_log, std::filesystem::file_size(redo_log) - 1);
  ASSERT_OK(mount_offline(laptop));
  for (int i = 0; i < 8; ++i) ASSERT_OK(write(laptop));
  count_commits_to_drain(laptop);
  EXPECT_EQ(laptop.daemon->vfs().conflicts().count(), 0);
}

TEST_P(Offline, AnOfflineMountKeepsTheBatchOfACommitThatHadNoAnswer) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "a batch", 60 * kKiB);
  close_a_file(laptop, "the rest");
  before_next(Verb::kPut, kLogFolder, [&] { laptop.line->cut = true; });
  ASSERT_NE(outcome(fsync(laptop)), "ok");
  crash(laptop);
  ASSERT_OK(mount_offline(laptop));
  crash(laptop);

  ASSERT_OK(mount_writer(laptop));
  EXPECT_TRUE(shows(laptop, "a batch") && shows(laptop, "the rest"));
}

// A power cut takes each unsynced write by chance, so it gets many chances.
TEST_P(Offline, APowerCutTakesNothingThatItFoundLeftByAKilledMount) {
  for (int round = 0; round < 16; ++round) {
    ASSERT_OK(mount_writer(laptop));
    write_and_fsync(laptop);
    crash(laptop);
    ASSERT_OK(mount_offline(laptop));
    const std::string name = fmt::format("file{}", round);
    close_a_file(laptop, name);
    count_commits_to_drain(laptop);
    ASSERT_OK(fsync(laptop));
    cut_power(laptop);

    ASSERT_OK(mount_offline(laptop));
    ASSERT_TRUE(laptop.is_offline && shows(laptop, name)) << round;
    crash(laptop);
  }
}

TEST_P(Offline, ARedoLogWithAGapIsNotTakenForTheNewestState) {
  ASSERT_OK(mount_writer(laptop));
  write_and_fsync(laptop);
  crash(laptop);
  const std::string first_log = newest_redo_log(laptop);
  ASSERT_OK(mount_offline(laptop));
  close_a_file(laptop, "newest");
  count_commits_to_drain(laptop);
  ASSERT_OK(fsync(laptop));
  crash(laptop);

  damage_file(laptop, first_log, std::filesystem::file_size(first_log) - 1);
  EXPECT_NE(outcome(mount_offline(laptop)), "ok");
  ASSERT_OK(mount_writer(laptop));
  EXPECT_TRUE(shows(laptop, "newest"));
}

// The second log holds only the answer to what the first has sent.
TEST_P(Offline, AnAnswerToACommitThatDamageHasTakenShowsTheGap) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "landed");
  lose_the_answer_to_a_commit(laptop);
  crash(laptop);
  const std::string first_log = newest_redo_log(laptop);
  ASSERT_OK(mount_offline(laptop));
  count_commits_to_drain(laptop);
  crash(laptop);

  damage_file(laptop, first_log, std::filesystem::file_size(first_log) - 1);
  ASSERT_NE(outcome(mount_offline(laptop)), "ok");
  ASSERT_OK(mount_writer(laptop));
  ASSERT_TRUE(laptop.writes());
  EXPECT_TRUE(shows(laptop, "landed"));
}

// No later frame shows a gap here, and the journal is gone by then.
TEST_P(Offline, DamageToTheLastRedoLogIsNotTakenForATornTail) {
  const std::vector<std::function<void(const std::string&)>> harms = {
      [&](const std::string& path) { damage_file(laptop, path, 0); },   // the salt
      [&](const std::string& path) { damage_file(laptop, path, 33); },  // a frame's size
      [&](const std::string& path) { damage_file(laptop, path, 40); },
      [](const std::string& path) { std::filesystem::resize_file(path, 32); },
      [](const std::string& path) { std::filesystem::remove(path); },
  };
  for (int round = 0; const auto& harm : harms) {
    const std::string name = fmt::format("file{}", round++);
    ASSERT_OK(mount_writer(laptop));
    close_a_file(laptop, name);
    count_commits_to_drain(laptop);
    ASSERT_OK(fsync(laptop));
    crash(laptop);
    laptop.disk->forget();
    harm(newest_redo_log(laptop));

    ASSERT_NE(outcome(mount_offline(laptop)), "ok") << name;
    ASSERT_OK(mount_writer(laptop));
    EXPECT_TRUE(shows(laptop, name));
    crash(laptop);
    ASSERT_OK(mount_offline(laptop));
    EXPECT_TRUE(laptop.is_offline && shows(laptop, name));
    crash(laptop);
  }
}

TEST_P(Offline, ItComesOnlineThoughTheMembersThatItKnowsMakeNoQuorumAnyMore) {
  for (const int backend : {0, 1}) {
    provider(backend).is_gone = true;
    layout.backends[backend].provider = fmt::format("new{}", backend);
    apply_layout();
    is_pinned = true;
    ASSERT_OK(mount_writer(desktop));
    desktop.daemon->change_backend(
        {.kind = BackendChange::Kind::kReplace, .name = layout.backends[backend].name}, config,
        nullptr);
    ASSERT_OK(close(desktop));
  }
  ASSERT_OK(mount_offline(laptop));
  ASSERT_TRUE(laptop.is_offline);
  close_a_file(laptop, "on the train");
  count_commits_to_drain(laptop);
  EXPECT_TRUE(volume_has("on the train"));
}

TEST_P(Offline, AShareThatIsLostBeforeItsCommitDoesNotStopAMountWhoseBaseIsHeld) {
  layout.backends.push_back({"new", "p3"});
  apply_layout();
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(fsync(laptop));
  ASSERT_OK(mount_writer(desktop, true));
  close_a_file(laptop, "uploaded");
  ASSERT_NE(outcome(fsync(laptop)), "ok");
  ASSERT_THAT(names_in(0, kShareFolder), testing::SizeIs(1));
  provider(0).objects.erase(names_in(0, kShareFolder).front());
  desktop.daemon->change_backend({.kind = BackendChange::Kind::kAdd, .name = "new"}, config,
                                 nullptr);
  ASSERT_OK(close(desktop));

  rest(laptop);
  ASSERT_OK(fsync(laptop));
  EXPECT_TRUE(volume_has("uploaded"));
  rest(laptop);
  EXPECT_THAT(names_in(0, kShareFolder), testing::SizeIs(1));
}

TEST_P(Offline, AStripeThatLackedSpaceDoesNotHoldUpTheNextOnceThereIsRoom) {
  for (Provider* each : providers()) each->tells_space = true;
  ASSERT_OK(mount_writer(laptop));
  run_periodic_tasks(laptop);
  close_a_file(laptop, "first");
  for (Provider* each : providers()) each->capacity_bytes = each->used_bytes();
  ASSERT_NE(outcome(fsync(laptop)), "ok");
  close_a_file(laptop, "second");
  // Enough for both, though less than the headroom.
  for (Provider* each : providers()) *each->capacity_bytes += *each->capacity_bytes / 8;
  laptop.daemon->status();
  EXPECT_EQ(outcome(fsync(laptop)), "ok");
}

TEST_P(Offline, AnOverwriteCanStillBeUndoneAfterTheBackendsHaveComeBack) {
  ASSERT_OK(mount_offline(laptop));
  close_a_file(laptop, "old");
  const std::string old = laptop.model->image().at("/old").bytes;
  Overwrite overwrite(*this, laptop);
  ASSERT_TRUE(overwrite.begin());
  overwrite.write();
  mend_line(laptop);
  run_periodic_tasks(laptop);
  ASSERT_FALSE(laptop.is_offline);
  overwrite.abandon();

  ASSERT_OK(mount_writer(laptop));
  ASSERT_TRUE(laptop.writes());
  EXPECT_EQ(laptop.model->image().at("/old").bytes, old);
}

TEST_P(Offline, ItMergesWithAnotherWritersChanges) {
  ASSERT_OK(mount_offline(laptop));
  close_a_file(laptop, "on the train");
  ASSERT_OK(mount_writer(desktop));
  close_a_file(desktop, "at home");
  ASSERT_OK(close(desktop));

  mend_line(laptop);
  rest(laptop);
  EXPECT_TRUE(shows(laptop, "at home"));
  ASSERT_OK(fsync(laptop));
  EXPECT_TRUE(volume_has("at home") && volume_has("on the train"));
  EXPECT_THAT(snapshots_of(laptop), testing::IsEmpty());
}

TEST_P(Offline, RepairMendsWhatOnlyItsUnsentChangesNeed) {
  edit_what_another_deletes("shared");

  const auto lose_shares = [&](int backend) {
    for (const auto& name : names_in(backend, kShareFolder)) provider(backend).objects.erase(name);
  };
  lose_shares(0);
  ASSERT_OK(
      maintain(desktop, [](MetadataWriter& metadata, StripeStore& stripes,
                           const Progress& progress) { repair(metadata, stripes, progress, {}); }));
  ASSERT_OK(close(desktop));
  lose_shares(1);
  ASSERT_OK(mount_writer(laptop));
  EXPECT_TRUE(shows(laptop, "shared"));
}

TEST_P(Offline, WithNoChangesOfItsOwnItFollowsAnotherWriter) {
  ASSERT_OK(mount_offline(laptop));
  ASSERT_OK(mount_writer(desktop));
  close_a_file(desktop, "at home");
  ASSERT_OK(close(desktop));

  mend_line(laptop);
  rest(laptop);
  EXPECT_FALSE(laptop.is_offline);
  EXPECT_TRUE(shows(laptop, "at home"));
}

TEST_P(Offline, ACopyOfItsStateDirectoryMayPublishAndRepairWhatItHasUploaded) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(fsync(laptop));
  back_up_state(laptop);
  close_a_file(laptop, "uploaded");
  lose_the_answer_to_a_commit(laptop);
  restore_state(desktop);
  ASSERT_OK(mount_writer(desktop, true));
  provider(0).objects.erase(names_in(0, kShareFolder).at(0));
  ASSERT_OK(
      maintain(desktop, [](MetadataWriter& metadata, StripeStore& stripes,
                           const Progress& progress) { repair(metadata, stripes, progress, {}); }));
  write_and_fsync(desktop);
  ASSERT_OK(close(desktop));

  mend_line(laptop);
  rest(laptop);
  ASSERT_OK(write(laptop));
  ASSERT_OK(fsync(laptop));
}

TEST_P(Offline, APowerCutTakesNothingThatWasSyncedIntoZeros) {
  config.journal_bytes = 64 * kMiB;
  ASSERT_OK(mount_offline(laptop));
  for (int round = 0; round < 2; ++round) {
    for (int i = 0; i < 40; ++i) {
      close_a_file(laptop, fmt::format("file{}-{}", round, i));
      ASSERT_OK(sync_file(laptop, InodeId::kRoot, HandleId::kNone));
    }
    ASSERT_GT(segments_in(journal_in(laptop.state_dir)).back().size_bytes, kMiB);
    close_a_file(laptop, fmt::format("unsynced{}", round));
    cut_power(laptop);
    ASSERT_OK(mount_offline(laptop));
    EXPECT_TRUE(shows(laptop, fmt::format("file{}-39", round)));
  }
  count_commits_to_drain(laptop);
  EXPECT_TRUE(volume_has("file1-39"));
}

}  // namespace
}  // namespace strewfs::simulation
