// Stories that are told on purpose, in the simulation's world; and tests of the simulation itself.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>

#include "base/file.h"
#include "base/log.h"
#include "jobs/gc/gc.h"
#include "jobs/history/snapshots.h"
#include "jobs/members/key_change.h"
#include "jobs/repair/log_repair.h"
#include "jobs/repair/repair.h"
#include "jobs/restripe/restripe.h"
#include "log/reserve_size.h"
#include "pool/numbered_names.h"
#include "tests/simulation/simulation.h"

namespace strewfs::simulation {
namespace {

using std::chrono::seconds;
using testing::HasSubstr;

// Whether the first broken promise of one of a few seeds has these words.
bool is_caught(Plant plant, std::string_view words) {
  log::set_level(log::Level::kOff);
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    Simulation simulation({.seed = seed, .plant = plant});
    simulation.run();
    const auto& violation = simulation.journal.violation();
    if (violation && violation->find(words) != std::string::npos) return true;
  }
  return false;
}

TEST(Simulation, CatchesACommitMadeBeforeItsSharesAreStored) {
  EXPECT_TRUE(is_caught(Plant::kSharesStoredLate, "Input/output error"));
}

TEST(Simulation, CatchesAnFsyncThatReturnsBeforeItsCommitIsStored) {
  EXPECT_TRUE(is_caught(Plant::kCommitsStoredLate, ""));
}

TEST(Simulation, CatchesAnOvertakenWriterThatAcknowledges) {
  EXPECT_TRUE(is_caught(Plant::kClaimsHidden, "overtaken acknowledged"));
}

TEST(Simulation, CatchesARemovalOfALiveShare) {
  EXPECT_TRUE(is_caught(Plant::kRemovalsTakeMore, "Input/output error"));
  EXPECT_TRUE(is_caught(Plant::kRemovalsTakeMore, "no provider has lost"));
}

TEST(Simulation, CatchesGcThatRemovesWhatASnapshotHolds) {
  EXPECT_TRUE(is_caught(Plant::kSnapshotsHidden, "snapshot"));
}

TEST(Simulation, CatchesDataThatStaysPendingAfterADeletion) {
  EXPECT_TRUE(is_caught(Plant::kRemovalsFreeNothing, "a deletion has freed enough"));
}

TEST(Simulation, CatchesARestoredBackendThatGoesUnnoticed) {
  EXPECT_TRUE(is_caught(Plant::kLogOutlivesRestore, "was restored"));
}

TEST(Simulation, CatchesATimeoutThatRunsOutDuringAPause) {
  EXPECT_TRUE(is_caught(Plant::kPausesCounted, "for a pause alone"));
}

TEST(Simulation, CatchesHalfOfAnOverwrite) {
  EXPECT_TRUE(is_caught(Plant::kOverwritesUnguarded, "a failed overwrite"));
}

TEST(Simulation, CatchesAStatusThatFlatters) {
  EXPECT_TRUE(is_caught(Plant::kPendingHidden, "nothing is pending"));
  EXPECT_TRUE(is_caught(Plant::kRefusalsHidden, "is refusing"));
  EXPECT_TRUE(is_caught(Plant::kSpareOverstated, "the volume survives"));
}

TEST(Simulation, ASeedTellsTheSameStoryEachTime) {
  log::set_level(log::Level::kOff);
  const auto story_of = [](std::uint64_t seed) {
    Simulation simulation({.seed = seed});
    simulation.run();
    std::string story = simulation.journal.story();
    const std::string& directory = simulation.directory.path();
    for (std::size_t at = 0; (at = story.find(directory, at)) != std::string::npos;) {
      story.erase(at, directory.size());
    }
    // The test of a new backend names its object by the kernel's randomness.
    return std::regex_replace(story, std::regex("data/[0-9a-f]{16}"), "data/probe");
  };
  for (std::uint64_t seed = 0; seed < 10; ++seed) EXPECT_EQ(story_of(seed), story_of(seed));
  EXPECT_NE(story_of(0), story_of(1));
}

// Three backends with parity 1. The world checks each mount and each fsync.
class Scenario : public testing::Test, public World {
 protected:
  explicit Scenario(const Layout& first = plain_layout(3, 1)) : World({.layout = first}) {
    log::set_level(log::Level::kOff);
  }

  void TearDown() override { EXPECT_EQ(journal.violation(), std::nullopt) << journal.story(); }

  static std::string outcome(const Failure& failure) { return failure ? failure->what() : "ok"; }

  void write_and_fsync(Machine& machine, int times = 1) {
    for (int i = 0; i < times; ++i) {
      ASSERT_EQ(outcome(write(machine)), "ok");
      ASSERT_EQ(outcome(fsync(machine)), "ok");
    }
  }

  std::vector<ObjectName> names_in(int backend, std::string_view folder) {
    std::vector<ObjectName> names;
    for (const auto& [name, bytes] : provider(backend).objects) {
      if (name.starts_with(folder)) names.push_back(name);
    }
    return names;
  }

  Failure maintain(Machine& machine, const Daemon::Maintenance& job) {
    return work(machine, "job", [&](Daemon& daemon) { daemon.maintain(nullptr, job); });
  }

  static void shorten_log(MetadataWriter& metadata, StripeStore& /*stripes*/,
                          const Progress& progress) {
    renew_log(metadata, progress);
  }

  Failure reshare(Machine& machine) {
    return maintain(machine, [&](MetadataWriter& metadata, StripeStore&, const Progress&) {
      reshare_key(metadata.volume(), metadata.log(), plan_reshare(metadata, config));
    });
  }

  Failure passwd(Machine& machine, const std::string& fresh) {
    Failure failure =
        maintain(machine, [&](MetadataWriter& metadata, StripeStore&, const Progress&) {
          const auto stretched = stretch_new_passphrase(Secret(std::string(fresh)), kCheapCost,
                                                        metadata.runtime().random);
          reshare_key(metadata.volume(), metadata.log(), plan_passphrase(metadata, stretched));
        });
    if (!failure) passphrases = {fresh};
    return failure;
  }

  // Runs `event` before the next call of that kind in that folder.
  void before_next(Verb verb, std::string_view folder, const std::function<void()>& event) {
    network.before_call = [=, is_due = true](const Request& request) mutable {
      if (request.verb == verb && request.name.starts_with(folder) && std::exchange(is_due, false))
        event();
    };
  }

  // What keeps gc from its work, once a new mount has looked for other histories.
  std::vector<std::string> obstacles_to_gc(Machine& machine) {
    crash(machine);
    EXPECT_EQ(outcome(mount_writer(machine)), "ok");
    run_periodic_tasks(machine);
    GcReport report;
    const auto job = [&](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
      report = collect_garbage(metadata, stripes, progress, {});
    };
    EXPECT_EQ(outcome(maintain(machine, job)), "ok");
    return report.notes;
  }

  Provider& provider(int backend) { return *providers().at(backend); }

  Machine& laptop = machines[0];
  Machine& desktop = machines[1];
};

#define ASSERT_OK(move) ASSERT_EQ(outcome(move), "ok")

TEST(Network, NoticesOtherBytesUnderOneNameAndTwoSharesAtOneProvider) {
  const auto violation_after = [](const ObjectName& first, const ObjectName& second) {
    World world({.layout = plain_layout(3, 1)});
    Call call(world.clock);
    const auto backend = world.network.connect("p0", std::make_shared<Line>());
    backend->put(first, as_bytes("one"), call);
    backend->put(second, as_bytes("two"), call);
    return world.journal.violation().value_or("none");
  };
  const auto share = [](std::uint8_t id, int index, std::uint32_t revision = 0) {
    return share_name({.id = {{id}}, .shares = {2, Share{.revision = revision}}}, index);
  };
  EXPECT_THAT(violation_after("log/a", "log/a"), HasSubstr("invariant 1"));
  EXPECT_THAT(violation_after(share(1, 0), share(1, 0, 7)), HasSubstr("invariant 1"));
  EXPECT_THAT(violation_after(share(1, 0), share(1, 1)), HasSubstr("invariant 7"));
  EXPECT_EQ(violation_after(share(1, 0), share(2, 1)), "none");
}

TEST_F(Scenario, ASecondWriterIsRefusedUntilTheLeaseLapses) {
  ASSERT_OK(mount_writer(laptop));
  EXPECT_THAT(outcome(mount_writer(desktop)), HasSubstr("is being written by"));
  clock.sleep_for(seconds(61));
  ASSERT_OK(mount_writer(desktop));
  write(laptop);
  EXPECT_THAT(outcome(fsync(laptop)), HasSubstr("another writer"));
}

TEST_F(Scenario, AWriterWhoseLeaseWasBrokenNeverAcknowledges) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(mount_writer(desktop, /*break_lease=*/true));
  write(laptop);
  EXPECT_THAT(outcome(fsync(laptop)), HasSubstr("another writer"));
  write_and_fsync(desktop);
}

TEST_F(Scenario, ALapsedLeaseIsRetakenIfNobodyWroteMeanwhile) {
  ASSERT_OK(mount_writer(laptop));
  clock.sleep_for(std::chrono::hours(8));
  write_and_fsync(laptop);
}

TEST_F(Scenario, WhatCannotBeStoredAtClosingGoesOutAtTheNextMount) {
  ASSERT_OK(mount_writer(laptop));
  write(laptop);
  const Image written = laptop.model->image();
  laptop.line->cut = true;
  network.drop_late_calls();
  EXPECT_THAT(outcome(close(laptop)), HasSubstr("goes out at the next mount"));
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(close(laptop));
  ASSERT_OK(mount_writer(desktop));
  EXPECT_EQ(find_difference(written, desktop.model->image()), std::nullopt);
}

TEST_F(Scenario, AVolumeThatWasRolledBackIsRefusedUnlessThatIsAccepted) {
  ASSERT_OK(mount_writer(laptop));
  write_and_fsync(laptop);
  ASSERT_OK(close(laptop));
  for (Provider* each : providers()) each->objects = each->past;
  EXPECT_THAT(outcome(mount_writer(laptop)), HasSubstr("--accept-rollback"));
  Daemon daemon(config_of(laptop), {.access = OpenOptions::Access::kWrite, .accept_rollback = true},
                environment_of(laptop));
  EXPECT_EQ(daemon.vfs().totals().live_bytes, 0U);
}

TEST_F(Scenario, AReaderDoesNotCountATornCopyTowardsAQuorum) {
  ASSERT_OK(mount_writer(laptop));
  write(laptop);
  network.before_call = [&](const Request& request) {
    if (request.verb != Verb::kPut || !request.name.starts_with(kLogFolder)) return;
    provider(1).objects[std::string(request.name)] = std::make_shared<const std::string>("torn");
    provider(1).weather = provider(2).weather = Weather::kAway;
  };
  ASSERT_NE(outcome(fsync(laptop)), "ok");
  network.before_call = nullptr;
  crash(laptop);
  provider(1).weather = provider(2).weather = Weather::kFine;
  ASSERT_OK(mount_reader(machines[2]));
  crash(machines[2]);

  provider(0).weather = Weather::kAway;  // so the next writer drops that commit, as it may
  ASSERT_OK(mount_writer(desktop, /*break_lease=*/true));
  EXPECT_EQ(outcome(mount_reader(machines[2])), "ok");
}

TEST_F(Scenario, AReaderTakesUpANewBackendWithTheCommitThatAdmitsIt) {
  layout.backends.push_back({"new", "p3"});
  apply_layout();
  ASSERT_EQ(outcome(mount_writer(machines[0])), "ok");
  ASSERT_EQ(outcome(mount_reader(machines[1])), "ok");
  machines[0].daemon->change_backend({.kind = BackendChange::Kind::kAdd, .name = "new"}, config,
                                     nullptr);
  check_reader(machines[1]);
  EXPECT_TRUE(machines[1].daemon->members().list().back()->online());
}

TEST_F(Scenario, TheLogStaysShortHoweverManyFsyncsThereAre) {
  ASSERT_OK(mount_writer(laptop));
  for (int i = 0; i < 30; ++i) {
    write_and_fsync(laptop, 10);
    run_periodic_tasks(laptop);
  }
  EXPECT_LT(names_in(0, kLogFolder).size() + names_in(0, kRunFolder).size(), 100U);
  crash(laptop);
  ASSERT_OK(mount_reader(desktop));
}

TEST_F(Scenario, AFullBackendGivesUpItsReserveForACommit) {
  ASSERT_OK(mount_writer(laptop));
  for (Provider* each : providers()) each->capacity_bytes = each->used_bytes();
  laptop.daemon->vfs().names().unlink({InodeId::kRoot, "one"});
  EXPECT_NO_THROW(laptop.daemon->commit());
  EXPECT_THAT(names_in(0, kReserveFolder), testing::IsEmpty());
}

TEST_F(Scenario, AWriterThatWasOvertakenLeavesTheKeyAlone) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(mount_writer(desktop, /*break_lease=*/true));
  ASSERT_OK(passwd(desktop, "new"));
  const std::vector<ObjectName> markers = names_in(0, kMarkerFolder);
  EXPECT_THAT(outcome(reshare(laptop)), HasSubstr("another writer"));
  EXPECT_EQ(names_in(0, kMarkerFolder), markers);
}

TEST_F(Scenario, APassphraseChangeThatWasOvertakenDoesNotClaimSuccess) {
  for (const Verb verb : {Verb::kPut, Verb::kRemove}) {
    crash(laptop);
    crash(desktop);
    ASSERT_OK(mount_writer(laptop, /*break_lease=*/true));
    before_next(verb, kMarkerFolder, [&] { mount_writer(desktop, /*break_lease=*/true); });
    EXPECT_THAT(outcome(passwd(laptop, "new")), HasSubstr("another writer"));
  }
}

TEST_F(Scenario, AMountThatBeganBeforeAPassphraseChangeDoesNotUndoIt) {
  before_next(Verb::kList, kLogFolder, [&] {
    mount_writer(desktop);
    passwd(desktop, "new");
    close(desktop);
  });
  ASSERT_OK(mount_writer(laptop));
  ASSERT_THAT(passphrases, testing::ElementsAre("new"));
  ASSERT_OK(reshare(laptop));
  ASSERT_OK(mount_reader(machines[2]));
}

TEST_F(Scenario, RepairEvensOutTheMarkersOfAReshareThatWasCutShort) {
  ASSERT_OK(mount_writer(laptop));
  network.before_call = [&](const Request& request) {
    const bool is_refused = request.verb == Verb::kRemove ||
                            (request.verb == Verb::kPut && &request.provider == &provider(2));
    if (is_refused && request.name.starts_with(kMarkerFolder))
      fail(Fault::kUnavailable, "cut short");
  };
  ASSERT_NE(outcome(reshare(laptop)), "ok");
  ASSERT_EQ(names_in(0, kMarkerFolder).size(), 2U);
  network.before_call = nullptr;
  ASSERT_OK(
      maintain(laptop, [](MetadataWriter& metadata, StripeStore& stripes,
                          const Progress& progress) { repair(metadata, stripes, progress, {}); }));
  visit("", [](Daemon& daemon) {
    daemon.inspect(nullptr, [](Metadata& metadata, StripeStore& stripes, const Progress& progress) {
      EXPECT_TRUE(scrub(metadata, stripes, progress, {}).is_whole());
    });
  });
}

TEST_F(Scenario, AVolumeMountsWhileItsKeyLacksAMemberThatIsBeingReplaced) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(maintain(laptop, [](MetadataWriter& metadata, StripeStore&, const Progress&) {
    const Membership membership = metadata.head().membership;
    metadata.log().publish(without_member(membership, membership.members.back().id, 1));
  }));
  ASSERT_OK(passwd(laptop, "new"));
  ASSERT_OK(close(laptop));
  Environment environment = environment_of(laptop);
  environment.passphrase = Secret("new");
  EXPECT_NO_THROW(Daemon(config_of(laptop), {.access = OpenOptions::Access::kWrite}, environment));
}

TEST_F(Scenario, ALateCommitOnATrimmedLogDoesNotStopGcForGood) {
  ASSERT_OK(mount_writer(laptop));
  write_and_fsync(laptop);
  ASSERT_OK(mount_writer(desktop, /*break_lease=*/true));
  ASSERT_OK(maintain(desktop, shorten_log));
  write(laptop);
  ASSERT_THAT(outcome(fsync(laptop)), HasSubstr("another writer"));
  EXPECT_THAT(obstacles_to_gc(desktop), testing::IsEmpty());
}

TEST_F(Scenario, AnAcknowledgedHistoryOnATrimmedLogBecomesASnapshot) {
  ASSERT_OK(mount_writer(laptop));
  write_and_fsync(laptop);
  // As in sync folders, what the laptop stores next arrives much later.
  std::array<Objects, 3> late;
  for (int i = 0; i < 3; ++i) late.at(i) = provider(i).objects;
  for (int i = 0; i < 2; ++i) {
    write(laptop);
    laptop.daemon->commit();
  }
  const Image written = laptop.model->image();
  crash(laptop);
  for (int i = 0; i < 3; ++i) {
    std::swap(late.at(i), provider(i).objects);
    for (const auto& [name, bytes] : provider(i).objects) late.at(i).erase(name);
  }
  ASSERT_OK(mount_writer(desktop, /*break_lease=*/true));
  ASSERT_OK(maintain(desktop, shorten_log));
  for (int i = 0; i < 3; ++i) provider(i).objects.merge(late.at(i));
  EXPECT_THAT(obstacles_to_gc(desktop), testing::IsEmpty());
  visit(all_snapshots(*desktop.daemon->vfs().catalog().view()).at(0).name, [&](Daemon& daemon) {
    EXPECT_EQ(find_difference(written, image_of(daemon.vfs())), std::nullopt);
  });
}

TEST_F(Scenario, RepairDropsADamagedTreeThatNoSnapshotUses) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(maintain(laptop, [&](MetadataWriter& metadata, StripeStore&, const Progress& progress) {
    const ObjectName tree = create_snapshot(metadata, progress, "cut-short").tree.part_name(0);
    erase_snapshot(*metadata.begin_job(), "cut-short");
    provider(0).objects[tree] = std::make_shared<const std::string>("torn");
  }));
  ASSERT_OK(maintain(laptop,
                     [](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
                       repair(metadata, stripes, progress, {});
                       EXPECT_TRUE(scrub(metadata, stripes, progress, {}).is_whole());
                     }));
}

TEST_F(Scenario, AnUnsentStateOutlastsTheGcOfAWriterThatWasOvertaken) {
  const auto overwrite = [](Machine& machine, const std::string& path, const std::string& text) {
    const InodeId file = machine.model->image().at(path).id;
    machine.daemon->vfs().contents().write(file, 0, as_bytes(text));
    machine.model->write(file, 0, text);
    machine.state.reset();
  };
  ASSERT_OK(mount_writer(laptop));
  overwrite(laptop, "/one", "old");
  ASSERT_OK(fsync(laptop));
  overwrite(laptop, "/two", "unsent");
  for (Provider* each : providers()) each->weather = Weather::kAway;
  ASSERT_NE(outcome(close(laptop)), "ok");
  for (Provider* each : providers()) each->weather = Weather::kFine;

  ASSERT_OK(mount_writer(desktop, /*break_lease=*/true));
  overwrite(desktop, "/one", "new");
  ASSERT_OK(fsync(desktop));
  before_next(Verb::kRemove, kShareFolder, [&] {
    mount_writer(laptop, /*break_lease=*/true);
    run_periodic_tasks(laptop);
  });
  ASSERT_THAT(outcome(maintain(
                  desktop,
                  [](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
                    collect_garbage(metadata, stripes, progress, {});
                  })),
              HasSubstr("another writer"));
  const std::vector<Snapshot> listed = all_snapshots(*laptop.daemon->vfs().catalog().view());
  ASSERT_EQ(listed.size(), 1U);
  visit(listed[0].name,
        [](Daemon& daemon) { EXPECT_EQ(image_of(daemon.vfs()).at("/one").bytes, "old"); });
}

TEST_F(Scenario, StatusCountsADeletionAsPendingUntilItIsCommitted) {
  ASSERT_OK(mount_writer(laptop));
  laptop.daemon->vfs().names().unlink({InodeId::kRoot, "one"});
  EXPECT_GT(laptop.daemon->status().pending_bytes, 0U);
  laptop.daemon->commit();
  EXPECT_EQ(laptop.daemon->status().pending_bytes, 0U);
}

TEST_F(Scenario, StatusCountsTheStripesOfACommitThatHasFailed) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_EQ(laptop.daemon->status().stats.stripes, 0U);
  ASSERT_OK(write(laptop));
  before_next(Verb::kPut, kLogFolder, [&] { laptop.line->cut = true; });
  ASSERT_NE(outcome(fsync(laptop)), "ok");
  const Status status = laptop.daemon->status();
  EXPECT_GT(status.stats.stripes, 0U);
  EXPECT_GT(status.pending_bytes, 0U);
}

TEST_F(Scenario, ABackendThatRefusesAPutAndThenLosesAListingIsOffline) {
  ASSERT_OK(mount_writer(laptop));
  provider(0).capacity_bytes = provider(0).used_bytes();
  before_next(Verb::kList, kReserveFolder, [&] { provider(0).weather = Weather::kAway; });
  laptop.daemon->vfs().names().unlink({InodeId::kRoot, "one"});
  laptop.daemon->commit();
  EXPECT_FALSE(laptop.daemon->status_from_memory().backends.at(0).report.online);
}

TEST_F(Scenario, StatusDoesNotPromiseToStoreASpoolThatIsDamagedPastItsHeader) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(write(laptop));
  laptop.line->cut = true;
  ASSERT_NE(outcome(close(laptop)), "ok");
  const std::string path = laptop.state_dir + "/spool";
  std::string bytes = read_file(path, kGiB);
  bytes.back() ^= 1;
  replace_file(path, as_bytes(bytes));
  oracle->doubt_spool(laptop.number);
  ASSERT_OK(mount_writer(laptop));
  run_periodic_tasks(laptop);
  EXPECT_THAT(laptop.daemon->status().problems, testing::Contains(HasSubstr("file is damaged")));
}

TEST_F(Scenario, AScrubThatCannotReachABackendKeepsWhatIsKnownOfItsDamage) {
  const auto scrub_all = [](Metadata& metadata, StripeStore& stripes, const Progress& progress) {
    scrub(metadata, stripes, progress, {});
  };
  ASSERT_OK(mount_writer(laptop));
  write_and_fsync(laptop);
  for (const ObjectName& name : names_in(0, kShareFolder)) provider(0).objects.erase(name);
  laptop.daemon->inspect(nullptr, scrub_all);
  provider(0).weather = Weather::kAway;
  laptop.daemon->inspect(nullptr, scrub_all);
  provider(0).weather = Weather::kFine;
  EXPECT_EQ(laptop.daemon->status().spare_backends, 0);
  run_periodic_tasks(laptop);
  EXPECT_EQ(laptop.daemon->status().spare_backends, 1);
}

// Every read asks all three backends, of which one suffices.
class GreedyScenario : public Scenario {
 protected:
  GreedyScenario() : Scenario(greedy_layout()) {}

  static Layout greedy_layout() {
    Layout greedy = plain_layout(3, 2);
    greedy.read_mode = "greedy";
    return greedy;
  }
};

TEST_F(GreedyScenario, AReadNotesAMissingShareThatItDidNotNeed) {
  ASSERT_OK(mount_writer(laptop));
  write_and_fsync(laptop);
  ASSERT_OK(close(laptop));
  for (const int backend : {1, 2}) {
    for (const ObjectName& name : names_in(backend, kShareFolder))
      provider(backend).objects.erase(name);
  }
  ASSERT_OK(mount_writer(laptop));
  EXPECT_EQ(laptop.daemon->status_from_memory().spare_backends, 0);
}

// Four backends, under a scheme whose secrecy falls with their number.
class WideScenario : public Scenario {
 protected:
  WideScenario() : Scenario(wide_layout()) {}

  static Layout wide_layout() {
    Layout wide = plain_layout(4, 1);
    wide.policies[0] = "scheme: aont-rs";
    return wide;
  }
};

TEST_F(WideScenario, RestripePassesOverASnapshotsStripeThatWantsMoreBackendsThanAreLeft) {
  ASSERT_OK(mount_writer(laptop));
  Vfs& vfs = laptop.daemon->vfs();
  const InodeId file = laptop.model->image().at("/one").id;
  provider(3).is_gone = true;
  laptop.daemon->status();
  vfs.contents().write(file, 0, as_bytes("old"));
  laptop.daemon->commit();
  ASSERT_OK(maintain(laptop, [](MetadataWriter& metadata, StripeStore&, const Progress& progress) {
    create_snapshot(metadata, progress, "then");
  }));
  layout.backends.pop_back();
  apply_layout();
  laptop.daemon->change_backend(
      {.kind = BackendChange::Kind::kRemove, .name = "b3", .allow_weaker = true}, config, nullptr);
  vfs.contents().write(file, 0, as_bytes("new"));
  ASSERT_OK(maintain(laptop,
                     [](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
                       EXPECT_EQ(restripe(metadata, stripes, progress).stripes, 0U);
                     }));
  const auto job = [](Daemon& daemon) {
    EXPECT_EQ(image_of(daemon.vfs()).at("/one").bytes, "old");
  };
  visit("then", job);
}

TEST_F(WideScenario, RestripeDoesNotWaitForAShareOnABackendThatHasLeft) {
  ASSERT_OK(mount_writer(laptop));
  laptop.daemon->vfs().contents().write(laptop.model->image().at("/one").id, 0, as_bytes("old"));
  laptop.daemon->commit();
  for (const ObjectName& name : names_in(0, kShareFolder)) provider(0).objects.erase(name);
  for (const ObjectName& name : names_in(1, kShareFolder)) provider(1).objects.erase(name);
  layout.backends.pop_back();
  apply_layout();
  BackendChange change{.kind = BackendChange::Kind::kRemove, .name = "b3"};
  change.allow_weaker = change.accept_loss = true;
  laptop.daemon->change_backend(change, config, nullptr);
  const auto job = [](MetadataWriter& metadata, StripeStore& stripes, const Progress& progress) {
    EXPECT_EQ(restripe(metadata, stripes, progress).stuck_stripes, 1U);
  };
  ASSERT_OK(maintain(laptop, job));
}

}  // namespace
}  // namespace strewfs::simulation
