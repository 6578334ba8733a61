// Changes of the key that are overtaken or cut short.

#include "jobs/repair/repair.h"
#include "tests/simulation/scenario.h"

namespace strewfs::simulation {
namespace {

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

TEST_F(Scenario, AReshareDoesNotCountOnAMemberThatIsLeaving) {
  ASSERT_OK(mount_writer(laptop));
  ASSERT_OK(passwd(laptop, "new"));
  ASSERT_OK(maintain(laptop, [&](MetadataWriter& metadata, StripeStore&, const Progress&) {
    EXPECT_EQ(plan_reshare(metadata, config).secrecy, 1);
    const Membership before = metadata.head().membership;
    Membership amid = without_member(before, before.members.back().id, 1);
    amid.members = before.members;
    amid.quorum = before.quorum;
    metadata.log().publish(amid);
    EXPECT_EQ(plan_reshare(metadata, config).secrecy, 0);
  }));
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

}  // namespace
}  // namespace strewfs::simulation
