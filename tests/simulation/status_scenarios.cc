// What status says after a fault.

#include "base/file.h"
#include "jobs/scrub/scrub.h"
#include "journal/directory.h"
#include "log/reserve_size.h"
#include "tests/simulation/scenario.h"

namespace strewfs::simulation {
namespace {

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

TEST_F(Scenario, StatusDoesNotPromiseToStoreAJournalThatIsDamagedPastItsHeader) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(write(laptop));
  laptop.line->cut = true;
  ASSERT_NE(outcome(close(laptop)), "ok");
  const SegmentFile segment = segments_in(journal_in(laptop.state_dir)).back();
  damage_file(laptop, segment.path, segment.size_bytes - 1);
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

}  // namespace
}  // namespace strewfs::simulation
