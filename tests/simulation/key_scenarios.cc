// Changes of the key that are overtaken or cut short, and what a rotation shuts out.

#include <sys/stat.h>

#include "jobs/history/snapshot_table.h"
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
  passphrases = {"new", ""};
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
  EXPECT_THAT(outcome(mount_writer(laptop)), HasSubstr("cannot open"));
  ASSERT_THAT(passphrases, testing::ElementsAre("new"));
  ASSERT_OK(mount_writer(laptop));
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

using Access = OpenOptions::Access;
using Mount = std::unique_ptr<Daemon>;
using Stores = std::vector<Objects>;

Layout layout_with_passphrase() {
  Layout layout = plain_layout(3, 1);
  layout.passphrase = "owner";
  layout.is_local = true;
  return layout;
}

// The slots "default", "alice" and "thief", under the passphrases "owner", "alice" and "thief".
// These stories have histories that lose, so they run their daemons past the world's oracle.
class Rotation : public Scenario {
 protected:
  Rotation() : Scenario(layout_with_passphrase()) {
    const Mount owner = mount(desktop, "owner");
    for (const std::string name : {"alice", "thief"}) {
      change(*owner, [&](Metadata& metadata) { return plan_new_slot(metadata, name, name); });
    }
    store(*owner, "old");
    owner->close();
  }

  Mount mount(Machine& machine, const std::string& passphrase,
              const OpenOptions& options = {.access = Access::kWrite, .break_lease = true}) {
    Environment environment = environment_of(machine);
    environment.passphrase = Secret(std::string(passphrase));
    environment.on_caught_up = nullptr;
    return std::make_unique<Daemon>(config_of(machine), options, environment);
  }
  Mount read_anew(const std::string& passphrase) {
    remove_tree(spare.state_dir);
    return mount(spare, passphrase, {});
  }

  static std::string error_of(const std::function<void()>& action) {
    try {
      action();
      return "ok";
    } catch (const Error& error) {
      return error.what();
    }
  }

  static void change(Daemon& daemon, const std::function<Reshare(Metadata&)>& plan) {
    daemon.maintain(nullptr, [&](MetadataWriter& metadata, StripeStore&, const Progress& progress) {
      change_key(metadata, progress, plan(metadata));
    });
  }
  static void rotate(Daemon& daemon, const std::string& leaving = "",
                     const std::string& fresh = "") {
    change(daemon, [&](Metadata& metadata) { return plan_rotation(metadata, leaving, fresh); });
  }
  void remove_thief() {
    const Mount owner = mount(desktop, "owner");
    rotate(*owner, "thief");
    store(*owner, "new");
    owner->close();
  }

  // Each file holds its name.
  static void make(Daemon& daemon, std::string_view name) {
    const InodeId id{
        daemon.vfs().names().make({InodeId::kRoot, name}, {.mode = S_IFREG | 0644}).st_ino};
    daemon.vfs().contents().write(id, 0, as_bytes(name));
  }
  static void store(Daemon& daemon, std::string_view name) {
    make(daemon, name);
    daemon.commit();
  }
  static bool reads(Daemon& daemon, std::string_view name) {
    const auto found = daemon.vfs().names().lookup({InodeId::kRoot, name});
    if (!found) return false;
    Bytes bytes(100);
    bytes.resize(daemon.vfs().reader().read(InodeId{found->st_ino}, 0, bytes));
    return as_text(bytes) == name;
  }
  static std::uint32_t key_of(Daemon& daemon, const std::string& name) {
    return daemon.vfs().explain("/" + name).stripes.at(0).stripe.key_number;
  }

  Stores stores() {
    Stores all;
    for (const Provider* each : providers()) all.push_back(each->objects);
    return all;
  }
  void restore(const Stores& all) {
    for (std::size_t i = 0; i < all.size(); ++i) provider(i).objects = all[i];
  }
  // Cuts the line once the new markers are stored. Returns the stores as they were before.
  Stores interrupt_change_of_passphrase() {
    Stores before;
    {
      const Mount owner = mount(laptop, "owner");
      before = stores();
      before_next(Verb::kPut, kLogFolder, [&] { laptop.line->cut = true; });
      EXPECT_NE(error_of([&] { rotate(*owner, "default", "new"); }), "ok");
    }
    network.before_call = nullptr;
    network.drop_late_calls();
    return before;
  }
  // As a sync client would, before it carries any deletion across.
  void add(const Stores& all) {
    for (std::size_t i = 0; i < all.size(); ++i) {
      provider(i).objects.insert(all[i].begin(), all[i].end());
    }
  }
  // Goes back to `before`, but for the markers that have been stored since.
  void add_markers_to(Stores before) {
    for (std::size_t i = 0; i < before.size(); ++i) {
      for (const ObjectName& name : names_in(i, kMarkerFolder)) {
        before[i][name] = provider(i).objects.at(name);
      }
    }
    restore(before);
  }
  // Does `first` and `second` on copies of the backends, and joins those. The second has the higher
  // epochs.
  void apart(const std::function<void()>& first, const std::function<void()>& second) {
    const Stores before = stores();
    first();
    const Stores of_first = stores();
    restore(before);
    for (int turn = 0; turn < 3; ++turn) mount(laptop, "alice")->close();
    second();
    add(of_first);
  }

  Machine& spare = machines[2];
};

TEST_F(Rotation, EveryMemberHasItsNewMarkerBeforeAnythingIsUnderTheNewKey) {
  const Mount owner = mount(desktop, "owner");
  std::size_t checks = 0;
  const auto keys_in = [&](int backend, std::string_view folder) {
    std::set<std::uint64_t> keys;
    for (const ObjectName& name : names_in(backend, folder)) {
      const std::string& bytes = *provider(backend).objects.at(name);
      keys.insert(folder == kMarkerFolder ? decode_marker(bytes).generation.key_number
                                          : Keyring::key_of(bytes));
    }
    return keys;
  };
  network.before_call = [&](const Request&) {
    const std::uint64_t newest = *keys_in(0, kLogFolder).rbegin();
    for (int backend = 0; backend < 3 && newest != Keyring::kFirst; ++backend, ++checks) {
      EXPECT_TRUE(keys_in(backend, kMarkerFolder).contains(newest));
    }
  };
  rotate(*owner, "thief");
  network.before_call = nullptr;
  EXPECT_GT(checks, 0U);

  clock.sleep_for(kDefaultLeaseTerm / 2);
  owner->run_periodic_tasks();
  EXPECT_TRUE(keys_in(0, kLeaseFolder).contains(head_of(*owner).key_in_force));
}

TEST_F(Rotation, AWriterThatSleptThroughItsRemovalWritesAndRemovesNothing) {
  const Mount thief = mount(laptop, "thief");
  make(*thief, "late");
  clock.sleep_for(2 * kDefaultLeaseTerm);
  remove_thief();
  const Stores before = stores();
  for (int round = 0; round < 3; ++round) {
    EXPECT_THAT(error_of([&] { thief->commit(); }), HasSubstr("cannot open"));
    thief->run_periodic_tasks();
    clock.sleep_for(kDefaultLeaseTerm);
  }
  EXPECT_TRUE(stores() == before);
  EXPECT_FALSE(reads(*thief, "new"));
}

TEST_F(Rotation, AWriterThatSleptThroughItUploadsNothingUnderTheOldKey) {
  const Mount alice = mount(laptop, "alice");
  make(*alice, "late");
  clock.sleep_for(2 * kDefaultLeaseTerm);
  remove_thief();
  const Keyring& ring = *alice->metadata().volume().keys().ring;
  std::size_t puts = 0;
  network.before_call = [&](const Request& request) {
    if (request.verb != Verb::kPut || !request.name.starts_with("data/")) return;
    ++puts;
    EXPECT_NE(ring.in_force(), Keyring::kFirst);
  };
  alice->commit();
  network.before_call = nullptr;
  EXPECT_GT(puts, 0U);
  const Mount reader = read_anew("owner");
  EXPECT_TRUE(reads(*reader, "new") && reads(*reader, "late"));
}

TEST_F(Rotation, ReadersFollowItIfTheirSlotIsServed) {
  const Mount alice = mount(laptop, "alice", {});
  const Mount thief = mount(spare, "thief", {});
  remove_thief();
  for (Daemon* reader : {alice.get(), thief.get()}) reader->run_periodic_tasks();
  EXPECT_TRUE(reads(*alice, "old") && reads(*alice, "new"));
  EXPECT_EQ(alice->status().health, Health::kHealthy);
  EXPECT_FALSE(reads(*thief, "new"));
  EXPECT_THAT(thief->status().problems, testing::Contains(HasSubstr("cannot open")));
}

TEST_F(Rotation, AReaderThatIsShutOutSaysSoThoughItHasTurnedBackendsAwayForIt) {
  const Mount thief = mount(spare, "thief", {});
  for (const int backend : {1, 2}) provider(backend).weather = Weather::kAway;
  thief->status();
  for (const int backend : {1, 2}) provider(backend).weather = Weather::kFine;
  remove_thief();
  EXPECT_THAT(error_of([&] { thief->metadata().refresh(); }), HasSubstr("cannot open"));
}

TEST_F(Rotation, StatusAnswersOnAMountThatIsShutOutAndSuspectsABackend) {
  const Mount thief = mount(spare, "thief", {});
  remove_thief();
  for (const ObjectName& name : names_in(0, kShareFolder)) provider(0).objects.erase(name);
  thief->inspect(nullptr, [](Metadata& metadata, StripeStore& stripes, const Progress&) {
    stripes.damage().checks()->suspect(metadata.members().list().front()->id());
  });
  EXPECT_THAT(thief->status().problems, testing::Contains(HasSubstr("cannot open")));
}

TEST_F(Rotation, TheOldPassphraseHoldsWhereOnlyTheKeptKeyRecallsAnUnfinishedChange) {
  const Stores before = interrupt_change_of_passphrase();
  restore(before);
  provider(2).weather = Weather::kAway;
  EXPECT_EQ(error_of([&] { mount(laptop, "owner", {}); }), "ok");
}

TEST_F(Rotation, TheOldPassphraseHoldsWhereTooLittleOfAnUnfinishedChangeIsLeftToOpen) {
  const Stores before = interrupt_change_of_passphrase();
  const Objects with_both = provider(1).objects;
  restore(before);
  for (const auto& object : with_both) {
    if (object.first.starts_with(kMarkerFolder)) provider(1).objects.insert(object);
  }
  EXPECT_EQ(error_of([&] { mount(laptop, "owner", {}); }), "ok");
}

TEST_F(Rotation, AnOfflineMountThatIsShutOutDoesNotBlameTheBackends) {
  mount(laptop, "thief")->close();
  for (Provider* each : providers()) each->weather = Weather::kAway;
  const Mount thief = mount(laptop, "thief", {.access = Access::kWriteIfPossible});
  for (Provider* each : providers()) each->weather = Weather::kFine;
  thief->status();
  ASSERT_TRUE(thief->is_offline());
  remove_thief();
  thief->reconnect(nullptr);
  EXPECT_THAT(thief->status().problems.at(0), HasSubstr("cannot open"));
}

TEST_F(Rotation, AJournalOutlastsItAndGoesOutUnderTheNewKey) {
  mount(laptop, "alice")->close();
  for (Provider* each : providers()) each->weather = Weather::kAway;
  const Mount alice = mount(laptop, "alice", {.access = Access::kWriteIfPossible});
  ASSERT_TRUE(alice->is_offline());
  make(*alice, "on a train");
  laptop.line->cut = true;
  for (Provider* each : providers()) each->weather = Weather::kFine;
  for (int rotation = 0; rotation < 2; ++rotation) {
    const Mount owner = mount(desktop, "owner");
    rotate(*owner, "thief");
    owner->close();
  }

  laptop.line->cut = false;
  alice->reconnect(nullptr);
  alice->commit();
  const Mount reader = read_anew("owner");
  EXPECT_TRUE(reads(*reader, "on a train"));
  EXPECT_EQ(Keyring::rotations_before(key_of(*reader, "on a train")), 2U);
}

TEST_F(Rotation, ANewPassphraseShutsOutWhoeverKeptThePrivateHalf) {
  const Mount copy = mount(laptop, "owner", {});
  const Mount owner = mount(desktop, "owner");
  rotate(*owner, "default", "owner");
  store(*owner, "new");
  copy->run_periodic_tasks();
  EXPECT_FALSE(reads(*copy, "new"));
  EXPECT_TRUE(reads(*read_anew("owner"), "new"));
}

TEST_F(Rotation, ASlotThatWasAddedUnseenIsNotServed) {
  Mount owner = mount(desktop, "owner");
  const Reshare confirmed = plan_rotation(owner->metadata(), "thief");
  owner->close();
  owner.reset();
  const Mount thief = mount(laptop, "thief");
  change(*thief, [](Metadata& metadata) { return plan_new_slot(metadata, "spy", "spy"); });

  owner = mount(desktop, "owner");
  EXPECT_THAT(error_of([&] { change(*owner, [&](Metadata&) { return Reshare(confirmed); }); }),
              HasSubstr("slots have changed"));
  Reshare seen = confirmed;
  const Volume& volume = owner->metadata().volume();
  seen.slots->rotation->dropped.push_back(list_slots(volume.wrapped_key(), volume.keys()).back());
  change(*owner, [&](Metadata&) { return seen; });
  EXPECT_THAT(error_of([&] { read_anew("spy"); }), HasSubstr("wrong passphrase"));
}

TEST_F(Rotation, AMachineThatHasSeenTheNewKeyRefusesTheThiefsNextKey) {
  const Stores before = stores();
  remove_thief();
  const Mount running = mount(spare, "alice", {});
  const std::uint32_t key = head_of(*running).key_in_force;
  restore(before);
  for (int turn = 0; turn < 3; ++turn) {
    const Mount thief = mount(laptop, "thief");
    rotate(*thief);
    store(*thief, fmt::format("planted {}", turn));
  }
  const Stores planted = stores();

  EXPECT_THAT(error_of([&] { mount(desktop, "owner"); }), HasSubstr("has seen a newer key"));
  running->run_periodic_tasks();
  EXPECT_FALSE(reads(*running, "planted 0"));
  EXPECT_EQ(running->metadata().volume().keys().ring->in_force(), key);
  EXPECT_TRUE(stores() == planted);
}

TEST_F(Rotation, ALaterCommitUnderTheOldKeyIsKeptAsideAndNeverTheVolume) {
  apart([&] { remove_thief(); }, [&] { store(*mount(laptop, "thief"), "planted"); });
  const auto shows_only_the_owners = [](Daemon& daemon) {
    return reads(daemon, "new") && !reads(daemon, "planted");
  };
  EXPECT_TRUE(shows_only_the_owners(*read_anew("alice")));

  const Mount owner = mount(desktop, "owner");
  owner->run_periodic_tasks();
  owner->commit();
  EXPECT_TRUE(shows_only_the_owners(*owner));
  EXPECT_TRUE(shows_only_the_owners(*read_anew("alice")));
  const std::vector<Snapshot> aside = all_snapshots(*owner->metadata().view());
  ASSERT_EQ(aside.size(), 1U);
  EXPECT_TRUE(reads(*mount(spare, "alice", {.snapshot = aside[0].name}), "planted"));
  for (int backend = 0; backend < 3; ++backend) {
    EXPECT_EQ(names_in(backend, kMarkerFolder).size(), 1U);
  }
}

TEST_F(Rotation, TheAuthorOfSuchACommitPublishesItAgainIfItCanOpenTheNewKey) {
  apart([&] { remove_thief(); },
        [&] {
          const Mount alice = mount(laptop, "alice");
          store(*alice, "hers");
          alice->close();
        });
  const Mount alice = mount(laptop, "alice");
  alice->run_periodic_tasks();
  alice->commit();
  const Mount reader = read_anew("owner");
  EXPECT_TRUE(reads(*reader, "new") && reads(*reader, "hers"));
  EXPECT_EQ(Keyring::rotations_before(head_of(*reader).key_number), 1U);
  EXPECT_THAT(error_of([&] { read_anew("thief"); }), testing::Ne("ok"));
}

TEST_F(Rotation, AMachineThatCannotOpenANewKeyLeavesItsMarkers) {
  Stores markers(3);
  const Stores before = stores();
  remove_thief();
  for (int i = 0; i < 3; ++i) {
    for (const ObjectName& name : names_in(i, kMarkerFolder)) {
      markers[i][name] = provider(i).objects.at(name);
    }
  }
  restore(before);
  add(markers);  // the commits have yet to arrive
  change(*mount(laptop, "thief"),
         [&](Metadata& metadata) { return plan_reshare(metadata, config); });
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(provider(i).objects.contains(markers[i].begin()->first));
}

TEST_F(Rotation, ASlotThatWasAddedElsewhereOutlastsMarkersThatAreLateToGo) {
  const Mount alice = mount(laptop, "alice");
  const Stores before = stores();
  change(*mount(desktop, "owner"),
         [](Metadata& metadata) { return plan_new_slot(metadata, "carol", "carol"); });
  add_markers_to(before);
  rotate(*alice, "thief");
  EXPECT_TRUE(reads(*read_anew("carol"), "old"));
}

TEST_F(Rotation, ARemovalWhoseCommitsAreLateIsNotUndoneByAnotherRotation) {
  const Mount alice = mount(laptop, "alice");
  const Stores before = stores();
  remove_thief();
  add_markers_to(before);
  EXPECT_THAT(error_of([&] { rotate(*alice); }), HasSubstr("another rotation"));
}

TEST_F(Rotation, TwoThatWereMadeApartStopWritingUntilTheOwnerJoinsThem) {
  apart([&] { remove_thief(); },
        [&] {
          const Mount alice = mount(laptop, "alice");
          rotate(*alice, "thief");
          store(*alice, "hers");
          alice->close();
        });
  EXPECT_THAT(error_of([&] { store(*mount(spare, "owner"), "refused"); }), HasSubstr("two keys"));

  remove_tree(spare.state_dir);
  Mount owner = mount(spare, "owner",
                      {.access = Access::kWrite, .accept_rollback = true, .break_lease = true});
  rotate(*owner);
  owner->close();
  owner = mount(desktop, "owner");
  store(*owner, "joined");
  EXPECT_TRUE(reads(*owner, "hers"));
  const std::vector<Snapshot> aside = all_snapshots(*owner->metadata().view());
  ASSERT_EQ(aside.size(), 1U);
  EXPECT_TRUE(reads(*mount(laptop, "alice", {.snapshot = aside[0].name}), "new"));
}

// Every put and every removal is the last in turn.
TEST_F(Rotation, AKillAtEachStepLeavesAVolumeThatOpensAndLetsItBeDoneAgain) {
  const Stores before = stores();
  int steps = 0;
  for (bool was_killed = true; was_killed; ++steps) {
    SCOPED_TRACE(steps);
    restore(before);
    for (Machine& machine : machines) lose_state(machine);
    Mount owner = mount(desktop, "owner");
    network.before_call = [left = steps](const Request& request) mutable {
      const bool is_change = request.verb == Verb::kPut || request.verb == Verb::kRemove;
      if (is_change && left-- == 0) request.line.cut = true;
    };
    error_of([&] { rotate(*owner, "default", "next"); });
    network.before_call = nullptr;
    was_killed = std::exchange(desktop.line->cut, true);
    owner.reset();

    const auto opens = [&](const std::string& passphrase) {
      return error_of([&] { EXPECT_TRUE(reads(*read_anew(passphrase), "old")); }) == "ok";
    };
    EXPECT_TRUE(opens("next") || opens("owner"));
    provider(steps % 3).weather = Weather::kAway;
    EXPECT_TRUE(opens("alice"));
    provider(steps % 3).weather = Weather::kFine;

    const Mount alice = mount(laptop, "alice");
    store(*alice, "between");
    alice->run_periodic_tasks();
    EXPECT_FALSE(alice->metadata().volume().keys().ring->writing_ban());
    rotate(*alice, "default", "next");
    store(*alice, "new");
    EXPECT_FALSE(opens("owner"));
    const Mount reader = read_anew("next");
    EXPECT_TRUE(reads(*reader, "old") && reads(*reader, "between") && reads(*reader, "new"));
    EXPECT_FALSE(reader->metadata().volume().is_amid_rotation());
  }
  EXPECT_GT(steps, 12);  // three markers, two commits and three removals, and then the checkpoint
}

}  // namespace
}  // namespace strewfs::simulation
