// The journal's traps, under both kinds of durability.
#include "jobs/repair/repair.h"
#include "jobs/walk.h"
#include "journal/directory.h"
#include "tests/simulation/journaling.h"

namespace strewfs::simulation {
namespace {

INSTANTIATE_TEST_SUITE_P(Durability, Journaling, testing::Bool());

TEST_P(Journaling, AJobThatSleepsThroughItsLeaseStillCommitsWhatWaits) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "waiting");
  ASSERT_OK(maintain(laptop, [&](MetadataWriter&, StripeStore&, const Progress&) {
    pause(laptop, [&] { clock.sleep_for(2 * kDefaultLeaseTerm); });
  }));
  EXPECT_TRUE(volume_has("waiting"));
}

TEST_P(Journaling, AClosedFileOutlivesTheDaemonAndAfterASyncThePower) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "closed");
  crash(laptop);
  ASSERT_OK(mount_writer(laptop));
  EXPECT_TRUE(shows(laptop, "closed"));

  close_a_file(laptop, "synced");
  sync_disk(laptop);
  cut_power(laptop);
  ASSERT_OK(mount_writer(laptop));
  EXPECT_TRUE(shows(laptop, "synced"));
}

TEST_P(Journaling, ReplaySkipsACommitThatLandedWithoutAnAnswer) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "landed");
  lose_the_answer_to_a_commit(laptop);
  mend_line(laptop);
  close_a_file(laptop, "later");
  crash(laptop);

  const std::size_t shares = names_in(0, kShareFolder).size();
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(fsync(laptop));
  EXPECT_TRUE(shows(laptop, "landed") && shows(laptop, "later"));
  EXPECT_EQ(names_in(0, kShareFolder).size(), shares + 1);
  EXPECT_THAT(snapshots_of(laptop), testing::IsEmpty());
}

TEST_P(Journaling, WhatLandedWithoutAnAnswerIsNoSnapshotAfterAnotherWriter) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "landed");
  lose_the_answer_to_a_commit(laptop);
  crash(laptop);
  write_elsewhere();

  ASSERT_OK(mount_writer(laptop));
  run_periodic_tasks(laptop);
  EXPECT_TRUE(shows(laptop, "landed"));
  EXPECT_THAT(snapshots_of(laptop), testing::IsEmpty());
}

// The network itself checks that no provider is sent two different shares under one id.
TEST_F(Scenario, AnOvertakenCommitKeepsAStripeOfWhichTheJournalHadTheBeginning) {
  ASSERT_OK(mount_writer(laptop));
  for (int i = 0; i < 5; ++i) ASSERT_OK(save(laptop, /*syncs=*/false));
  for (int i = 0; i < 5; ++i) ASSERT_OK(write(laptop));
  const Image written = laptop.model->image();
  ASSERT_OK(mount_writer(desktop, /*break_lease=*/true));
  network.before_call = [&, puts = 0](const Request& request) mutable {
    if (request.verb == Verb::kPut && request.name.starts_with(kLogFolder)) ++puts;
    if (puts == 3 && request.verb == Verb::kList) laptop.doomed = laptop.line->cut = true;
  };
  ASSERT_NE(outcome(fsync(laptop)), "ok");
  network.before_call = nullptr;
  crash(laptop);
  crash(desktop);

  ASSERT_OK(mount_writer(laptop, /*break_lease=*/true));
  ASSERT_OK(fsync(laptop));
  obstacles_to_gc(laptop);
  EXPECT_TRUE(journal.tally().contains("join verified")) << journal.story();
  EXPECT_EQ(find_difference(written, image_of(laptop.daemon->vfs())), std::nullopt);
}

TEST_P(Journaling, TwoCopiesOfAStateDirectoryBothKeepTheirChanges) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "common");
  back_up_state(laptop);
  close_a_file(laptop, "original");
  crash(laptop);

  restore_state(desktop);
  ASSERT_OK(mount_writer(desktop, true));
  close_a_file(desktop, "clone");
  EXPECT_TRUE(shows(desktop, "common") && !shows(desktop, "original"));
  ASSERT_OK(close(desktop));

  ASSERT_OK(mount_writer(laptop));
  run_periodic_tasks(laptop);
  EXPECT_TRUE(shows(laptop, "common") && shows(laptop, "clone") && shows(laptop, "original"));
  EXPECT_THAT(head_of(*laptop.daemon).machines, testing::SizeIs(2));
  EXPECT_THAT(snapshots_of(laptop), testing::IsEmpty());
}

TEST_P(Journaling, AnOvertakenJournalIsMergedUnlessItsBaseIsGone) {
  for (const bool has_base : {true, false}) {
    const std::string name = has_base ? "merged" : "set aside";
    ASSERT_OK(mount_writer(laptop));
    close_a_file(laptop, name);
    crash(laptop);
    if (!has_base) damage_file(laptop, laptop.state_dir + "/catalog.seals", 40);
    write_elsewhere();
    ASSERT_OK(mount_writer(laptop));
    run_periodic_tasks(laptop);
    EXPECT_THAT(snapshots_of(laptop), testing::SizeIs(has_base ? 0 : 1));
    ASSERT_OK(close(laptop));
    EXPECT_EQ(volume_has(name), has_base);
  }
  check_snapshots();
}

TEST_P(Journaling, AMountThatAwaitedAQuorumKeepsABaseForItsJournal) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "first");
  crash(laptop);
  damage_file(laptop, laptop.state_dir + "/catalog.seals", 40);  // so it cannot start offline
  provider(0).weather = provider(1).weather = Weather::kReadOnly;
  ASSERT_OK(mount_writer(laptop, false, false, OpenOptions::Access::kWriteIfPossible));
  ASSERT_TRUE(laptop.awaits_quorum());
  provider(0).weather = provider(1).weather = Weather::kFine;
  for (int rounds = 0; rounds < 3 && laptop.awaits_quorum(); ++rounds) rest(laptop);
  ASSERT_TRUE(laptop.writes());
  close_a_file(laptop, "second");
  crash(laptop);

  write_elsewhere();
  ASSERT_OK(mount_writer(laptop));
  EXPECT_TRUE(shows(laptop, "first") && shows(laptop, "second"));
}

TEST_F(Scenario, AMergeDoesNotCountOnABackendThatIsAwayForSharesThatWereSwept) {
  for (std::string& policy : layout.policies) policy = "scheme: aes, data: 1";
  apply_layout();
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(mount_writer(desktop, true));
  ASSERT_OK(write(laptop));
  ASSERT_NE(outcome(fsync(laptop)), "ok");  // which has stored its stripe
  stop(laptop, [] {});
  std::vector<Provider*> holders;
  for (int backend = 0; backend < 3; ++backend) {
    if (!names_in(backend, kShareFolder).empty()) holders.push_back(&provider(backend));
  }
  ASSERT_THAT(holders, testing::SizeIs(2));
  for (Provider* holder : holders) {
    std::erase_if(holder->objects,
                  [](const auto& object) { return object.first.starts_with(kShareFolder); });
  }
  write_and_fsync(desktop);
  ASSERT_OK(close(desktop));

  holders[0]->weather = Weather::kAway;
  ASSERT_OK(mount_writer(laptop));
  check_writer(laptop);
}

TEST_P(Journaling, AMergeFreesWhatTheLastWriterLeftWithNoName) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "unsent");
  crash(laptop);
  ASSERT_OK(mount_writer(desktop, true));
  ASSERT_OK(change_files(desktop, [&] {
    desktop.daemon->vfs().names().unlink({InodeId::kRoot, "one"});
    desktop.model->remove({InodeId::kRoot, "one"}, false);
    return std::string("delete a file that is held");
  }));
  ASSERT_OK(fsync(desktop));
  crash(desktop);
  ASSERT_OK(mount_writer(laptop, true));
  check_writer(laptop);
}

TEST_P(Journaling, AMergeTakesBackWhatIsCondemnedButStillThere) {
  edit_what_another_deletes("edited");
  ASSERT_OK(collect(desktop, std::chrono::hours(1)));
  ASSERT_OK(close(desktop));
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(collect(laptop, {}));
  ASSERT_OK(close(laptop));
  ASSERT_OK(mount_reader(desktop));
  EXPECT_TRUE(volume_has("edited"));
}

TEST_P(Journaling, AMergeNamesTheFileWhoseOlderPartsNoBaseHasHeld) {
  edit_what_another_deletes("edited");
  ASSERT_OK(collect(desktop, {}));
  ASSERT_OK(close(desktop));
  ASSERT_OK(mount_writer(laptop));
  EXPECT_EQ(shows(laptop, "edited"), layout.is_local);
  EXPECT_EQ(laptop.daemon->vfs().conflicts().count(), layout.is_local ? 0 : 1);
}

TEST_P(Journaling, AMountWhoseLeaseWasBrokenGoesOnOnlyUnderLocalDurability) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "before");
  ASSERT_OK(mount_writer(desktop, true));
  close_a_file(desktop, "meanwhile");
  ASSERT_OK(close(desktop));
  rest(laptop);
  EXPECT_EQ(outcome(fsync(laptop)) == "ok", layout.is_local);
  EXPECT_EQ(volume_has("before"), layout.is_local);
  EXPECT_TRUE(volume_has("meanwhile"));
}

TEST_P(Journaling, ARestoredStateDirectoryUndoesNothing) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "old");
  back_up_state(laptop);
  ASSERT_OK(change_files(laptop, [&] {
    laptop.daemon->vfs().names().unlink({InodeId::kRoot, "old"});
    laptop.model->remove({InodeId::kRoot, "old"}, false);
    return std::string("delete");
  }));
  ASSERT_OK(close(laptop));

  restore_state(laptop);
  ASSERT_OK(mount_writer(laptop));
  run_periodic_tasks(laptop);
  EXPECT_FALSE(shows(laptop, "old"));
  EXPECT_THAT(snapshots_of(laptop), testing::IsEmpty());
}

TEST_P(Journaling, WaitingBytesAreStoredUnderThePolicyOfTheirDay) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "waiting");
  crash(laptop);
  layout.policies[0] = "scheme: caont-rs, dedup: true, chunk_size: 1KiB";
  apply_layout();

  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(fsync(laptop));
  const Vfs::Whereabouts where = laptop.daemon->vfs().explain("/waiting");
  ASSERT_EQ(where.stripes.size(), 1);
  EXPECT_EQ(where.stripes[0].stripe.coding.scheme, SchemeKind::kCaontRs);
  crash(laptop);
  EXPECT_EQ(outcome(mount_reader(desktop)), "ok");
}

TEST_P(Journaling, AJournalOutlastsAChangeOfTheKeysSplit) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "waiting");
  crash(laptop);
  ASSERT_OK(mount_writer(desktop, true));
  ASSERT_OK(passwd(desktop, "second"));
  ASSERT_OK(close(desktop));

  ASSERT_OK(mount_writer(laptop));
  EXPECT_TRUE(shows(laptop, "waiting"));
  ASSERT_OK(fsync(laptop));
}

TEST_P(Journaling, AFileNamedSpoolIsThereForAsLongAsAnythingIsUnsent) {
  ASSERT_OK(mount_writer(laptop));
  EXPECT_FALSE(has_stand_in(laptop));
  close_a_file(laptop, "first");
  EXPECT_TRUE(has_stand_in(laptop));
  ASSERT_OK(fsync(laptop));
  EXPECT_FALSE(has_stand_in(laptop));

  close_a_file(laptop, "second");
  crash(laptop);
  write_elsewhere();
  ASSERT_OK(mount_writer(laptop));
  EXPECT_TRUE(has_stand_in(laptop));
  run_periodic_tasks(laptop);
  EXPECT_FALSE(has_stand_in(laptop));
}

TEST_P(Journaling, AcceptedChangesReachTheBackendsThoughTheDiskIsFull) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(write(laptop));
  laptop.disk->condition = SimulatedDisk::Condition::kFull;
  ASSERT_OK(close(laptop));
  ASSERT_OK(mount_reader(desktop));
}

// Each power cut keeps other parts of what was not synced.
TEST_P(Journaling, APowerCutRightAfterAMergeTakesNeitherTheJournalNorItsBase) {
  for (int round = 0; round < 6; ++round) {
    const std::string name = fmt::format("file{}", round);
    ASSERT_OK(mount_writer(laptop, true));
    close_a_file(laptop, name);
    crash(laptop);
    write_elsewhere();
    ASSERT_OK(mount_writer(laptop));
    cut_power(laptop);
    ASSERT_OK(mount_writer(laptop, true));
    EXPECT_TRUE(shows(laptop, name));
    ASSERT_OK(close(laptop));
  }
}

TEST_P(Journaling, ALogThatIsSavedWithoutItsDatabaseIsNamedPartial) {
  ASSERT_OK(mount_writer(laptop));
  close_a_file(laptop, "db");
  ASSERT_OK(fsync(laptop));
  close_a_file(laptop, "db-wal");
  close_a_file(laptop, "notes");
  crash(laptop);
  damage_file(laptop, laptop.state_dir + "/catalog.seals", 40);
  ASSERT_OK(mount_writer(desktop, true));
  write_and_fsync(desktop);
  ASSERT_OK(maintain(desktop, shorten_log));
  ASSERT_OK(maintain(desktop, shorten_log));
  ASSERT_OK(close(desktop));
  ASSERT_OK(mount_writer(laptop));
  run_periodic_tasks(laptop);
  visit(snapshots_of(laptop).at(0).name, [](Daemon& daemon) {
    using testing::Key;
    EXPECT_THAT(image_of(daemon.vfs()),
                testing::ElementsAre(Key(""), Key("/db-wal.partial"), Key("/notes")));
  });
}

}  // namespace
}  // namespace strewfs::simulation
