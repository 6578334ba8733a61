#include <thread>

#include "pool/request_group.h"
#include "stripe/format/share_trailer.h"
#include "stripe/format/stripe_codec.h"
#include "tests/unit/stripe/rig.h"

namespace strewfs {
namespace {

using namespace std::chrono_literals;

RequestGroup::Work put_of(const ObjectName& name) {
  return [name](Backend& backend, Call& call) { backend.put(name, as_bytes("bytes"), call); };
}

// Moves, as a slow link does, for longer than the timeouts of these tests.
void trickle(const FakeBackend::Request& /*request*/, Call& call) {
  for (int step = 0; step < 60; ++step) {
    std::this_thread::sleep_for(10ms);
    call.note_progress();
  }
}

int stored_shares(const Stripe& stripe) {
  return static_cast<int>(std::ranges::count_if(
      stripe.shares, [](const Share& share) { return share.member != MemberId::kNone; }));
}

TEST(ShareName, GivesBackItsEpochAndNoOtherNameDoes) {
  Stripe stripe{.shares = {{}, {MemberId{1}, Epoch{0x1f}, 0xabc}}};
  stripe.id.bytes[0] = 0x3f;
  const std::string id = "3f" + std::string(30, '0');
  EXPECT_EQ(share_name(stripe, 1), "data/3f/" + id + "-1-1f-abc");
  EXPECT_EQ(epoch_of_share(share_name(stripe, 1)), Epoch{0x1f});
  for (const std::string& name :
       {"data/40/" + id + "-1-1f-abc", "data/3f/" + id + "-1-01f-abc", "data/3f/" + id + "-1-1f",
        "data/3f/" + id + "-40-1f-0", "data/3f/" + id + "-1-1f-abc-copy", "log/" + id + "-1-1f-0",
        "data/3f/" + id + "-1-1f-100000000", std::string("data/3f/3f-1-1-1"), std::string()}) {
    EXPECT_EQ(epoch_of_share(name), std::nullopt) << name;
  }
}

TEST(ShareFormat, IsCellsAndTagsAsDocumented) {
  Rig rig(3);
  const Bytes bytes = noise(128 + 20);
  const auto stripe = rig.store(coding_of(SchemeKind::kRs, 2, 1, 64), bytes);
  Gcm gmac(rig.options.keys->at(0).data.derive("strewfs cell tags", stripe->id.bytes).view());
  Bytes last_cell = part_of(bytes, {128 + 16, 4});
  last_cell.resize(16);

  std::string expected;
  std::uint64_t row = 0;
  for (const Bytes& cell : {part_of(bytes, {64, 64}), last_cell}) {
    expected += as_text(cell);
    expected += as_text(gmac.authenticate(make_nonce(1, row++), cell));
  }
  EXPECT_EQ(rig.holder(*stripe, 1).objects().at(share_name(*stripe, 1)), expected);
  EXPECT_EQ(share_size(*stripe), expected.size());
}

TEST(RequestGroup, TakesAMemberOfflineOnlyWhenItIsUnavailableOrDenies) {
  for (const Fault fault :
       {Fault::kNotFound, Fault::kCorrupt, Fault::kFull, Fault::kUnavailable, Fault::kDenied}) {
    Rig rig(1);
    rig.backends[0]->fail_with(fault);
    RequestGroup requests(rig.clock);
    requests.start(*rig.members[0], put_of("log/a"));
    const Error error = requests.next().value().error.value();
    EXPECT_EQ(error.fault(), fault);
    EXPECT_STREQ(error.what(), "b0: injected fault");
    EXPECT_EQ(rig.members[0]->online(), fault != Fault::kUnavailable && fault != Fault::kDenied);
    EXPECT_FALSE(requests.next());
  }
}

TEST(RequestGroup, EndsSilentCallsAndThoseQueuedBehindThem) {
  Rig rig(1, Time::kReal, 100ms);
  rig.backends[0]->freeze();
  const auto pinned = std::make_shared<int>();
  RequestGroup requests(system_clock());
  for (int i = 0; i < 50; ++i) {
    requests.start(
        *rig.members[0], [pinned](Backend& backend, Call& call) { backend.remove("log/a", call); },
        IoClass::kUpload);
  }
  for (int i = 0; i < 50; ++i) EXPECT_EQ(requests.next()->error->fault(), Fault::kUnavailable);
  EXPECT_FALSE(rig.members[0]->online());
  EXPECT_LE(pinned.use_count(), 1 + 8) << "only running calls may hold on to their memory";
}

TEST(RequestGroup, WaitsForCallsThatMoveAndForThoseQueuedBehindThem) {
  Rig rig(1, Time::kReal, 400ms);
  rig.backends[0]->set_hook([](const auto& request, Call& call) {
    if (request.name == "log/slow") trickle(request, call);
  });
  RequestGroup requests(system_clock());
  for (int i = 0; i < 12; ++i) {
    requests.start(*rig.members[0], put_of(i < 8 ? "log/slow" : "log/queued"), IoClass::kUpload);
  }
  while (const auto outcome = requests.next()) EXPECT_FALSE(outcome->error);
  EXPECT_EQ(rig.members[0]->report().puts, 12);
}

TEST(RequestGroup, LetsSmallCallsPassUploadsAndDoesNotHoldCancellingAgainstAMember) {
  Rig rig(1, Time::kReal);
  rig.backends[0]->set_hook([](const auto& request, Call& call) {
    if (request.name == "log/small") return;
    eventually([&] { return call.cancelled(); });
    fail(Fault::kUnavailable, "gave up");
  });
  RequestGroup requests(system_clock());
  for (int i = 0; i < 40; ++i)
    requests.start(*rig.members[0], put_of("log/bulk"), IoClass::kUpload);
  const std::size_t small = requests.start(*rig.members[0], put_of("log/small"));
  EXPECT_EQ(requests.next()->index, small);
  requests.cancel();
  while (const auto outcome = requests.next()) EXPECT_TRUE(outcome->error);
  EXPECT_TRUE(rig.members[0]->online());
}

TEST(Upload, KeepsBytesReadableUntilTheyAreStored) {
  Rig rig(3);
  const Bytes bytes = noise(1000);
  const auto pending = rig.uploader().open(spec_of(aes()));
  EXPECT_EQ(pending->append(bytes), 0);
  EXPECT_EQ(pending->append(bytes), 1000);
  Bytes out(1000);
  EXPECT_TRUE(pending->read(1000, out));
  EXPECT_EQ(out, bytes);
  EXPECT_EQ(rig.uploader().pending_bytes(), 2000);

  rig.uploader().seal(pending);
  rig.uploader().wait_until_stored({pending});
  EXPECT_FALSE(pending->read(0, out));
  EXPECT_EQ(pending->stored()->shares[0].epoch, Epoch{7});
  EXPECT_EQ(rig.uploader().pending_bytes(), 0);
}

TEST(Upload, SpreadsSpaceAndDataSharesEvenly) {
  for (const int backend_count : {3, 4, 5, 6, 7}) {
    Rig rig(backend_count);
    std::vector<int> first_shares(backend_count);
    for (int i = 0; i < 420; ++i) {
      ++first_shares[Rig::index_of(*rig.store(aes(), noise(i % 2 == 0 ? 20'000 : 100)), 0)];
    }
    const double mean_bytes = 210.0 * 3 * (10'016 + 80) / backend_count;
    for (int index = 0; index < backend_count; ++index) {
      EXPECT_NEAR(rig.backends[index]->used_bytes(), mean_bytes, mean_bytes / 20);
      EXPECT_NEAR(first_shares[index], 420.0 / backend_count, 210.0 / backend_count)
          << "of " << backend_count;
    }
    rig.expect_one_share_of_a_stripe_each();
  }
}

TEST(Upload, StaysOnThePolicysBackendsAndKeepsConvergentSharesInTheirSlots) {
  Rig rig(5);
  const StripeSpec spec{
      coding_of(SchemeKind::kCaontRs, 2, 1), {MemberId{2}, MemberId{4}, MemberId{5}}, kMiB};
  const auto store = [&] {
    const auto pending = rig.uploader().open(spec);
    pending->append(noise(5000));
    rig.uploader().seal(pending);
    return pending->stored().value();
  };
  const Stripe first = store();
  rig.take_away(3);
  const Stripe second = store();
  EXPECT_EQ(Rig::index_of(first, 1), 3);
  EXPECT_EQ(second.shares[1].member, MemberId::kNone);
  const auto cell = [&](const Stripe& stripe) {
    const std::string object = rig.backends[4]->objects().at(share_name(stripe, 2));
    return object.substr(0, object.size() - make_trailer(stripe).size() - kTagBytes);
  };
  EXPECT_EQ(cell(first), cell(second));
  EXPECT_EQ(rig.backends[0]->used_bytes() + rig.backends[2]->used_bytes(), 0);
}

TEST(Upload, NeverSendsTwoSharesOfAStripeToOneBackendWhateverFails) {
  Rig rig(6);
  for (const auto& backend : rig.backends) {
    backend->set_remains(FakeBackend::Remains::kWhole);
    backend->set_hook([&](const auto& request, Call& /*call*/) {
      if (request.verb != Verb::kPut || rig.random->draw<std::uint8_t>() >= 50) return;
      fail(rig.random->draw<std::uint8_t>() < 60 ? Fault::kFull : Fault::kUnavailable, "chance");
    });
  }
  const Coding coding = coding_of(SchemeKind::kSecureRaid, 2, 1);
  for (std::size_t size = 1; size <= 200; ++size) {
    const auto pending = rig.seal(coding, noise(size));
    while (fault_of([&] { rig.uploader().wait_until_stored({pending}); })) {
      rig.clock.sleep_for(5s);
      for (int index = 0; index < 6; ++index) rig.bring_back(index);
    }
    const auto stripe = std::make_shared<const Stripe>(*pending->stored());
    EXPECT_EQ(stripe->coding.secrecy, coding.secrecy);
    EXPECT_EQ(rig.read(stripe), noise(size));
  }
  EXPECT_GT(rig.count(Verb::kPut), 200 * 6);
  rig.expect_one_share_of_a_stripe_each();
}

TEST(Upload, MovesToASpareBackendAndRemovesTheAbandonedShares) {
  for (const Fault fault : {Fault::kUnavailable, Fault::kFull, Fault::kFailed}) {
    Rig rig(4);
    rig.backends[2]->fail_with(fault);
    for (int i = 0; i < 4; ++i) EXPECT_EQ(rig.store(aes(), noise(100))->coding, aes());
    EXPECT_GT(rig.count(Verb::kPut), 12);
    EXPECT_EQ(rig.object_count(), 12);
  }
}

TEST(Upload, GivesUpDataBeforeParityAndNeverSecrecy) {
  struct Case {
    Coding coding;
    int away, data, stored;
  };
  Coding strict_ssms = coding_of(SchemeKind::kSsms, 4, 1);
  strict_ssms.secrecy = 2;
  for (const auto& [coding, away, data, stored] : {
           Case{aes(2, 1), 1, 1, 2},
           Case{aes(3, 2), 2, 1, 3},
           Case{aes(1, 2), 1, 1, 2},
           Case{strict_ssms, 1, 3, 4},
           Case{strict_ssms, 2, 3, 3},
           Case{coding_of(SchemeKind::kAontRs, 3, 1), 1, 3, 3},
           Case{coding_of(SchemeKind::kSecureRaid, 2, 2), 2, 1, 3},
           Case{coding_of(SchemeKind::kShamir, 1, 1), 1, 1, 2},
       }) {
    Rig rig(coding.share_count());
    for (int index = 0; index < away; ++index) rig.backends[index]->fail_with(Fault::kUnavailable);
    const auto stripe = rig.store(coding, noise(100'000));
    Coding expected = coding;
    expected.data = data;
    EXPECT_EQ(stripe->coding, expected);
    EXPECT_EQ(stored_shares(*stripe), stored);
    EXPECT_EQ(rig.read(stripe), noise(100'000));
  }
}

TEST(Upload, WaitsAndRefusesWritesWhileAPolicyCannotBeStored) {
  Rig rig(5);
  const Coding wide = coding_of(SchemeKind::kAontRs, 4, 1);
  rig.take_away(0);
  rig.take_away(1);
  const auto pending = rig.seal(wide, noise(100));
  EXPECT_EQ(fault_of([&] { rig.uploader().wait_until_stored({pending}); }), Fault::kUnavailable);
  EXPECT_EQ(fault_of([&] { rig.uploader().admit(spec_of(wide), 1); }), Fault::kUnavailable);
  EXPECT_EQ(fault_of([&] { rig.uploader().admit(spec_of(aes()), 1); }), std::nullopt);
  EXPECT_NE(std::string(rig.uploader().failure()->what()).find("b1: taken away"),
            std::string::npos);

  rig.bring_back(0);
  rig.uploader().retry();
  EXPECT_TRUE(pending->stored());
  EXPECT_FALSE(rig.uploader().failure());
}

TEST(Upload, DoesNotWeakenAStripeThatNoQuorumCouldCommit) {
  Rig rig(3);
  rig.take_away(0);
  rig.take_away(1);
  const auto pending = rig.seal(aes(), noise(100));
  EXPECT_EQ(rig.count(Verb::kPut), 0);
  rig.bring_back(0);
  rig.bring_back(1);
  rig.uploader().wait_until_stored({pending});
  EXPECT_EQ(stored_shares(*pending->stored()), 3);
}

TEST(Upload, NarrowsAStripeThatABackendIsTooFullForButKeepsItsParityAndSecrecy) {
  for (const SchemeKind scheme : {SchemeKind::kAes, SchemeKind::kSecureRaid}) {
    Coding coding = coding_of(scheme, 2, 1);
    Rig rig(coding.share_count());
    rig.backends[1]->set_capacity(10);
    const auto stripe = rig.store(coding, noise(100));
    coding.data = 1;
    EXPECT_EQ(stripe->coding, coding);
    EXPECT_EQ(stored_shares(*stripe), coding.share_count());
    EXPECT_TRUE(stripe->is_fitted);

    rig.backends[2]->set_capacity(10);
    EXPECT_EQ(fault_of([&] { rig.store(coding_of(scheme, 2, 1), noise(100)); }), Fault::kFull);
    rig.expect_one_share_of_a_stripe_each();
  }
}

TEST(Upload, GivesAProviderOneShareOfAStripeUnlessNoShapeAllowsThat) {
  Rig rig(4);
  rig.members[0]->set_provider("one");
  rig.members[1]->set_provider("one");
  for (int i = 0; i < 20; ++i) {
    for (const Coding& coding : {aes(2, 1), aes(3, 1), coding_of(SchemeKind::kShamir, 2, 1)}) {
      const auto stripe = rig.store(coding, noise(100));
      EXPECT_EQ(stored_shares(*stripe), 3);
      EXPECT_FALSE(dispersal_of(rig.members, *stripe).is_crowded);
      EXPECT_EQ(dispersal_of(rig.members, *stripe).losses_survived, 1);
    }
  }
  EXPECT_GT(rig.backends[0]->used_bytes(), 0);
  EXPECT_GT(rig.backends[1]->used_bytes(), 0);

  const Coding rigid = coding_of(SchemeKind::kAontRs, 3, 1);
  EXPECT_EQ(stored_shares(*rig.store(rigid, noise(100))), 4);
  EXPECT_EQ(dispersal_of(rig.members, spec_of(rigid)).losses_survived, 0);
}

TEST(Upload, AnswersFullWhereDataIsFixedAndGoesOnOnceThereIsRoom) {
  Rig rig(3);
  rig.backends[1]->set_capacity(10);
  StripeSpec spec = spec_of(aes());
  spec.keeps_data = true;
  const auto pending = rig.uploader().open(spec);
  pending->append(noise(100));
  rig.uploader().seal(pending);
  EXPECT_EQ(fault_of([&] { rig.uploader().wait_until_stored({pending}); }), Fault::kFull);
  EXPECT_TRUE(rig.members[1]->report().full);
  rig.clock.sleep_for(10s);
  EXPECT_EQ(fault_of([&] { rig.uploader().admit(spec, 1); }), Fault::kFull);
  EXPECT_EQ(rig.object_count(), 0);

  rig.backends[1]->set_capacity(kMiB);
  EXPECT_EQ(fault_of([&] { rig.uploader().wait_until_stored({pending}); }), Fault::kFull);
  rig.uploader().hurry();
  rig.uploader().wait_until_stored({pending});
  EXPECT_EQ(pending->stored()->coding, aes());
}

TEST(Upload, RefusesEarlyEnoughThatAcceptedDataFits) {
  for (const int backend_count : {3, 4}) {
    Rig rig(backend_count);
    for (int index = 0; index < backend_count; ++index) {
      rig.backends[index]->set_capacity(16 * kMiB);
    }
    refresh_space(rig.members, rig.clock);
    const StripeSpec spec{aes(), {}, 3 * kMiB};
    const Bytes piece = noise(256 * kKiB);
    PendingStripes stripes = {rig.uploader().open(spec)};
    std::uint64_t accepted_bytes = 0;
    for (; !fault_of([&] { rig.uploader().admit(spec, piece.size()); });
         accepted_bytes += piece.size()) {
      if (stripes.back()->room_bytes() == 0) {
        rig.uploader().seal(stripes.back());
        stripes.push_back(rig.uploader().open(spec));
      }
      stripes.back()->append(piece);
    }
    rig.uploader().seal(stripes.back());
    rig.uploader().wait_until_stored(stripes);
    EXPECT_GT(accepted_bytes, backend_count * 8 * kMiB);
    for (const auto& backend : rig.backends) EXPECT_LE(backend->used_bytes(), 14 * kMiB);
  }
}

TEST(Upload, DiscardsAStripeAtAnyStageAndRemovesItsSharesLater) {
  Rig rig(3);
  const auto open = rig.uploader().open(spec_of(aes()));
  open->append(noise(10));
  rig.uploader().discard(open);
  rig.uploader().discard(rig.seal(aes(), noise(100)));

  const auto running = rig.uploader().open(spec_of(aes()));
  running->append(noise(10));
  rig.backends[0]->set_hook(
      [&](const auto& /*request*/, Call& /*call*/) { rig.uploader().discard(running); });
  rig.uploader().seal(running);
  rig.backends[0]->set_hook(nullptr);

  for (int index = 0; index < 3; ++index) rig.take_away(index);
  const auto failed = rig.seal(aes(), noise(100));
  EXPECT_TRUE(rig.uploader().failure());
  rig.uploader().discard(failed);
  EXPECT_FALSE(rig.uploader().failure());
  EXPECT_EQ(rig.uploader().pending_bytes(), 0);

  for (int index = 0; index < 3; ++index) rig.bring_back(index);
  rig.uploader().retry();
  EXPECT_EQ(rig.object_count(), 6) << "reads may still be under way";
  rig.clock.sleep_for(rig.options.timeout);
  rig.uploader().retry();
  EXPECT_EQ(rig.object_count(), 0);
}

TEST(Upload, GoesOnWithoutAFrozenBackendBeforeItTimesOut) {
  Rig rig(3, Time::kReal, 1s);
  rig.backends[2]->freeze();
  const auto stripe = rig.store(aes(), noise(100));
  EXPECT_EQ(stripe->coding, aes(1, 1));
  EXPECT_FALSE(rig.members[2]->online());
  EXPECT_EQ(rig.members[2]->report().errors, 0) << "a timeout would have been counted";
}

TEST(Upload, NeverGivesUpABackendThatIsSlowButMoves) {
  Rig rig(3, Time::kReal, 500ms);
  rig.backends[2]->set_hook(trickle);
  EXPECT_EQ(rig.store(aes(), noise(100))->coding, aes());
}

TEST(Upload, FailsWhileAllAreFrozenAndResumesWhenTheyThaw) {
  Rig rig(3, Time::kReal, 300ms);
  for (const auto& backend : rig.backends) backend->freeze();
  PendingStripes stripes;
  for (int i = 0; i < 60; ++i) stripes.push_back(rig.seal(aes(), noise(1000 + i)));
  EXPECT_EQ(fault_of([&] { rig.uploader().wait_until_stored(stripes); }), Fault::kUnavailable);

  EXPECT_TRUE(eventually([&] {
    for (int index = 0; index < 3; ++index) rig.bring_back(index);
    return !fault_of([&] { rig.uploader().wait_until_stored(stripes); });
  }));
  EXPECT_EQ(rig.read(std::make_shared<Stripe>(*stripes[5]->stored())), noise(1005));
}

TEST(Upload, HoldsAWriterBackWithinTheMemoryBudget) {
  Rig rig(3, Time::kReal);
  rig.options.upload_memory_bytes = 4 * kMiB;
  for (const auto& backend : rig.backends) backend->set_delay(20ms);
  const StripeSpec spec = spec_of(aes());
  const Bytes piece = noise(32 * kKiB);
  PendingStripes stripes = {rig.uploader().open(spec)};
  for (int i = 0; i < 300; ++i) {
    rig.uploader().admit(spec, piece.size());
    if (stripes.back()->room_bytes() < piece.size()) {
      rig.uploader().seal(stripes.back());
      stripes.push_back(rig.uploader().open(spec));
    }
    stripes.back()->append(piece);
    ASSERT_LE(rig.uploader().pending_bytes() * 5 / 2, 4 * kMiB);
  }
  rig.uploader().seal(stripes.back());
  rig.uploader().wait_until_stored(stripes);
}

TEST(Upload, AdmitsThoughOpenStripesHoldAllTheMemory) {
  Rig rig(3);
  rig.options.upload_memory_bytes = kMiB;
  for (int policy = 0; policy < 30; ++policy) {
    rig.uploader().admit(spec_of(aes()), 64 * kKiB);
    rig.uploader().open(spec_of(aes()))->append(noise(64 * kKiB));
  }
  EXPECT_EQ(rig.uploader().open(spec_of(aes()), 2 * kMiB)->room_bytes(), 2 * kMiB);
}

TEST(Upload, ReplaysExactlyFromItsSeed) {
  const auto play = [] {
    Rig rig(5);
    rig.backends[1]->fail_with(Fault::kUnavailable);
    for (int i = 1; i < 9; ++i) rig.store(coding_of(SchemeKind::kShamir, 2, 1), noise(i));
    return rig.backends[3]->objects();
  };
  EXPECT_EQ(play(), play());
}

}  // namespace
}  // namespace strewfs
