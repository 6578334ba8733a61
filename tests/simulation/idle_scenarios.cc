// Mounts that nobody uses: what they ask of the backends, and what they still notice.

#include "tests/simulation/idle_spell.h"
#include "tests/simulation/scenario.h"

namespace strewfs::simulation {
namespace {

using namespace std::chrono_literals;

class Idling : public Scenario {
 protected:
  void mount_idle_writer() {
    ASSERT_OK(mount_writer(laptop));
    write_and_fsync(laptop);
    ASSERT_GT(spend_idle(*this, laptop, 3min), 1min);
  }

  // The laptop's timers run whenever the desktop looks at the leases.
  void let_laptop_answer() {
    network.before_call = [this](const Request& request) {
      if (&request.line != desktop.line.get() || request.name != kLeaseFolder) return;
      laptop.daemon->run_periodic_tasks(/*may_idle=*/true);
    };
  }

  Duration time_to_mount(Machine& machine) {
    const Instant start = clock.now();
    EXPECT_EQ(outcome(mount_writer(machine)), "ok");
    return clock.now() - start;
  }
};

TEST_F(Idling, AWriterLeavesItsBackendsAsTheyAreAndCommitsAtOnceAfterwards) {
  provider(0).tells_space = true;
  mount_idle_writer();
  const Objects before = provider(0).objects;
  const Epoch epoch = head_of(*laptop.daemon).id.epoch;
  EXPECT_EQ(spend_idle(*this, laptop, 3h), 3h);
  EXPECT_EQ(provider(0).objects, before);
  write_and_fsync(laptop);
  EXPECT_EQ(head_of(*laptop.daemon).id.epoch, epoch);
}

TEST_F(Idling, AReaderStaysQuietWhileTheWriterWorksAndCatchesUpWhenItIsUsed) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(mount_reader(desktop));
  ASSERT_GT(spend_idle(*this, desktop, 1min), 0s);
  const CommitId shown = head_of(*desktop.daemon).id;
  write_and_fsync(laptop);
  EXPECT_EQ(spend_idle(*this, desktop, 10min), 10min);
  EXPECT_EQ(head_of(*desktop.daemon).id, shown);

  desktop.daemon->activity().note_use();
  EXPECT_TRUE(desktop.daemon->activity().is_catching_up());
  desktop.daemon->run_periodic_tasks(/*may_idle=*/true);
  EXPECT_FALSE(desktop.daemon->activity().is_catching_up());
  EXPECT_EQ(head_of(*desktop.daemon).id, head_of(*laptop.daemon).id);
}

TEST_F(Idling, AReaderWithAnOpenFileKeepsUp) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(mount_reader(desktop));
  desktop.daemon->activity().note_opened();
  ASSERT_GT(spend_idle(*this, desktop, 5min), 4min);
  write_and_fsync(laptop);
  spend_idle(*this, desktop, 40s);
  EXPECT_EQ(head_of(*desktop.daemon).id, head_of(*laptop.daemon).id);
  EXPECT_TRUE(desktop.daemon->activity().is_idle());
}

TEST_F(Idling, ASecondWriterIsRefusedAndLeavesNothingBehind) {
  mount_idle_writer();
  for (int tries = 0; tries < 3; ++tries) {
    let_laptop_answer();
    EXPECT_THAT(outcome(mount_writer(desktop)), HasSubstr("is being written by"));
    EXPECT_EQ(names_in(0, kLeaseFolder).size(), 2U);
    EXPECT_EQ(spend_idle(*this, laptop, 2min), 2min);
  }
  write_and_fsync(laptop);
}

TEST_F(Idling, AWriterThatHasGoneSilentIsTakenOverAfterOneTerm) {
  mount_idle_writer();
  const Duration waited = time_to_mount(desktop);
  EXPECT_GE(waited, 60s);
  EXPECT_LT(waited, 65s);
  EXPECT_EQ(names_in(0, kLeaseFolder).size(), 1U);
  write_and_fsync(desktop);
  write(laptop);
  EXPECT_THAT(outcome(fsync(laptop)), HasSubstr("another writer"));
}

TEST_F(Idling, AWriterThatCannotAnswerDoesNotTakeItsLeaseForKept) {
  mount_idle_writer();
  const Epoch epoch = head_of(*laptop.daemon).id.epoch;
  const ObjectName want = names_in(0, kLeaseFolder).back() + "-0000000000000001";
  for (Provider* each : providers()) {
    each->objects[want] = std::make_shared<const std::string>("");
    each->weather = Weather::kReadOnly;
  }
  for (Duration left = 70s; left > 0s; left -= 2s) {
    clock.sleep_for(2s);
    laptop.daemon->run_periodic_tasks(/*may_idle=*/true);
  }
  for (Provider* each : providers()) each->weather = Weather::kFine;
  rest(laptop);
  write_and_fsync(laptop);
  EXPECT_GT(head_of(*laptop.daemon).id.epoch, epoch);
}

TEST_F(Idling, AClaimantGoesByTheTermThatTheLeaseRecords) {
  config.lease = 5min;
  mount_idle_writer();
  config.lease = 10s;
  EXPECT_GE(time_to_mount(desktop), 5min);
  crash(laptop);
  crash(desktop);
  clock.sleep_for(11s);
  EXPECT_LT(time_to_mount(laptop), 15s);
}

TEST_F(Idling, ABackendThatGoesAndReturnsIsNoticedWithinTheBudget) {
  mount_idle_writer();
  provider(1).weather = Weather::kAway;
  EXPECT_GT(spend_idle(*this, laptop, 10min), 6min);
  EXPECT_EQ(laptop.daemon->status().health, Health::kDegraded);
  provider(1).weather = Weather::kFine;
  spend_idle(*this, laptop, 40s);
  EXPECT_EQ(laptop.daemon->status().health, Health::kHealthy);
}

TEST_F(Idling, ABackendThatRefusedWritesGetsItsSharesThoughNobodyUsesTheMount) {
  ASSERT_OK(mount_writer(laptop));
  provider(1).weather = Weather::kReadOnly;
  write_and_fsync(laptop);
  EXPECT_GT(spend_idle(*this, laptop, 10min), 6min);
  provider(1).weather = Weather::kFine;
  for (Duration left = 65min; left > 0s; left -= 10s) {
    clock.sleep_for(10s);
    laptop.daemon->run_periodic_tasks(/*may_idle=*/true);
  }
  EXPECT_EQ(laptop.daemon->status().health, Health::kHealthy);
}

}  // namespace
}  // namespace strewfs::simulation
