#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <set>
#include <thread>

#include "base/file.h"
#include "stripe/rebuild.h"
#include "tests/unit/stripe/rig.h"

namespace strewfs {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kCell = 16 * kKiB;
constexpr std::uint64_t kTaggedCell = kCell + kTagBytes;

std::set<std::size_t> lengths_around_edges(const Coding& coding) {
  const std::size_t row = row_capacity(coding);
  std::set<std::size_t> lengths = {1, 2};
  for (const std::size_t edge : {std::size_t{16}, std::size_t{coding.cell_size}, row,
                                 row + coding.cell_size, 2 * row, 5 * row}) {
    lengths.insert({edge - 1, edge, edge + 1});
  }
  return lengths;
}

class EveryScheme : public testing::TestWithParam<SchemeTraits> {};

INSTANTIATE_TEST_SUITE_P(Store, EveryScheme, testing::ValuesIn(all_schemes()),
                         [](const auto& instance) {
                           std::string name(instance.param.name);
                           std::erase(name, '-');
                           return name;
                         });

TEST_P(EveryScheme, RoundTripsAroundEveryEdgeFromEverySufficientSetOfShares) {
  const Coding coding = coding_of(GetParam().kind, 3, 2, 128);
  const int n = coding.share_count();
  for (const EngineKind engine : {EngineKind::kIsal, EngineKind::kJerasure}) {
    Rig rig(n);
    rig.options.engine = engine;
    rig.options.kernel_random = engine == EngineKind::kJerasure;
    for (const std::size_t length : lengths_around_edges(coding)) {
      const Bytes bytes = noise(length);
      const auto stripe = rig.store(coding, bytes);
      for (unsigned lost = 0; lost < 1U << n; ++lost) {
        if (std::popcount(lost) > coding.parity + 1) continue;
        SCOPED_TRACE(fmt::format("{} bytes, lost {:b}", length, lost));
        for (int index = 0; index < n; ++index) {
          if ((lost >> index & 1) != 0) rig.backends[index]->fail_with(Fault::kNotFound);
        }
        rig.go_cold();
        if (std::popcount(lost) <= coding.parity) {
          const std::uint64_t offset = rig.random->draw<std::uint32_t>() % length;
          const Range part{offset, 1 + (rig.random->draw<std::uint32_t>() % (length - offset))};
          ASSERT_EQ(rig.read(stripe, part), part_of(bytes, part));
          ASSERT_EQ(rig.read(stripe), bytes);
        } else if (length >= row_capacity(coding)) {
          ASSERT_EQ(fault_of([&] { rig.read(stripe); }), Fault::kCorrupt);
        }
        for (int index = 0; index < n; ++index) rig.bring_back(index);
      }
    }
  }
}

TEST_P(EveryScheme, ReadsAFullStripeAheadWithABackendAway) {
  const Coding coding = coding_of(GetParam().kind, 2, 1);
  Rig rig(coding.share_count(), Time::kReal);
  const Bytes bytes = noise(3 * kMiB + 1);
  const auto stripe = rig.store(coding, bytes);
  rig.take_away(Rig::index_of(*stripe, 0));
  rig.fetcher().prefetch(stripe, {100, 8 * kMiB});
  EXPECT_EQ(rig.read(stripe), bytes);
}

TEST_P(EveryScheme, RebuildsTheVeryShareThatWasLost) {
  const Coding coding = coding_of(GetParam().kind, 3, 2, 128);
  const int n = coding.share_count();
  Rig rig(n + 1);
  rig.take_away(n);
  const auto stripe = rig.store(coding, noise(2000));
  rig.bring_back(n);
  for (int share = 0; share < n; ++share) {
    const int index = Rig::index_of(*stripe, share);
    const std::string original = rig.backends[index]->objects().at(share_name(*stripe, share));
    rig.take_away(index);
    const Stripe rebuilt =
        rebuild_shares(rig.options, *stripe, {{share, rig.members[n].get()}}, Epoch{8});
    EXPECT_EQ(rig.backends[n]->objects().at(share_name(rebuilt, share)), original);
    EXPECT_EQ(epoch_of_share(share_name(rebuilt, share)), Epoch{8});
    EXPECT_TRUE(check_stripe(rig.options, rebuilt).whole());
    rig.bring_back(index);
  }
}

TEST(Read, RoundTripsUnderEveryCipher) {
  Rig rig(3);
  for (const CipherKind cipher : all_ciphers()) {
    Coding coding = coding_of(SchemeKind::kSsms, 2, 1, 128);
    coding.cipher = cipher;
    const auto stripe = rig.store(coding, noise(1001));
    rig.lose_share(*stripe, 0);
    EXPECT_EQ(rig.read(stripe, {3, 997}), part_of(noise(1001), {3, 997})) << name_of(cipher);
  }
}

TEST(Read, FetchesOnlyTheCellsThatItsSchemeNeeds) {
  for (const auto& [scheme, cells] : {std::pair{SchemeKind::kRs, 1},
                                      {SchemeKind::kAes, 1},
                                      {SchemeKind::kChacha, 1},
                                      {SchemeKind::kSsms, 1},
                                      {SchemeKind::kAontRs, 3},
                                      {SchemeKind::kShamir, 4},
                                      {SchemeKind::kSecureRaid, 2}}) {
    Rig rig(6);
    const auto stripe = rig.store(coding_of(scheme, 3, 2), noise(kMiB));
    const std::uint64_t key_bytes = scheme == SchemeKind::kSsms ? 2 * (32 + kTagBytes) : 0;
    rig.read(stripe, {7 * kCell, 4096});
    EXPECT_EQ(rig.bytes_fetched(), (cells * kTaggedCell) + key_bytes);
    rig.read(stripe, {20 * kCell, 4096});
    EXPECT_EQ(rig.bytes_fetched(), (2 * cells * kTaggedCell) + key_bytes);
  }
}

TEST(Read, AsksForKeyCellsAndDataInOneRoundTrip) {
  Rig rig(3, Time::kReal);
  rig.options.read_mode = ReadMode::kMinimal;
  const auto stripe = rig.store(coding_of(SchemeKind::kSsms, 2, 1), noise(kMiB));
  for (const auto& backend : rig.backends) {
    backend->set_hook([&](const auto& /*request*/, Call& /*call*/) {
      EXPECT_TRUE(eventually([&] { return rig.count(Verb::kGet) == 3; }));
    });
  }
  EXPECT_EQ(rig.read(stripe, {8 * kCell, 4096}), part_of(noise(kMiB), {8 * kCell, 4096}));
}

TEST(Read, MergesTheCellsOfAShareIntoOneRequest) {
  Rig rig(3);
  const auto stripe = rig.store(aes(), noise(2 * kMiB));
  rig.read(stripe, {kCell + 5, kMiB});
  EXPECT_EQ(rig.count(Verb::kGet), 2);
  EXPECT_EQ(rig.bytes_fetched(), 65 * kTaggedCell);
}

TEST(Read, IsUnchangedByAnyFlippedByteOfOneShareAndReportsIt) {
  Rig rig(3);
  const auto stripe = rig.store(coding_of(SchemeKind::kSsms, 2, 1, 64), noise(300));
  for (std::size_t at = 0; at < share_size(*stripe); ++at) {
    const auto flip = [&](std::string& bytes) { bytes[at] ^= 0x10; };
    rig.edit_share(*stripe, 0, flip);
    rig.go_cold();
    std::vector<int> reported;
    rig.fetcher().on_damage(
        [&](const Stripe& /*stripe*/, int share) { reported.push_back(share); });
    ASSERT_EQ(rig.read(stripe), noise(300)) << at;
    ASSERT_EQ(reported, std::vector{0}) << at;
    rig.edit_share(*stripe, 0, flip);
  }
}

TEST(Read, RefusesCellsFromAnotherRowShareOrStripe) {
  Rig rig(2);
  const auto other = rig.store(aes(2, 0), noise(4 * kCell));
  const auto object = [&](const Stripe& stripe, int share) {
    return rig.holder(stripe, share).objects().at(share_name(stripe, share));
  };
  for (int trick = 0; trick < 3; ++trick) {
    const auto stripe = rig.store(aes(2, 0), noise(4 * kCell));
    const std::array forged = {object(*stripe, 0).substr(kTaggedCell), object(*stripe, 1),
                               object(*other, 0)};
    rig.edit_share(*stripe, 0, [&](std::string& bytes) { bytes = forged[trick]; });
    EXPECT_EQ(fault_of([&] { rig.read(stripe, {0, 1}); }), Fault::kCorrupt);
  }
}

TEST(Read, TakesDamageAsAnErasureOfOneRowOnly) {
  Rig rig(3);
  const Bytes bytes = noise(12 * kCell);
  const auto stripe = rig.store(aes(), bytes);
  rig.damage_cell(*stripe, 1, 0);
  rig.damage_cell(*stripe, 2, 1);
  rig.edit_share(*stripe, 0, [](std::string& object) { object.resize((3 * kTaggedCell) + 9); });
  EXPECT_EQ(rig.read(stripe), bytes);

  rig.damage_cell(*stripe, 2, 0);
  rig.fetcher().prefetch(stripe, {0, bytes.size()});
  EXPECT_EQ(fault_of([&] { rig.read(stripe); }), Fault::kCorrupt);
  EXPECT_EQ(rig.read(stripe, {2 * kCell, 10 * kCell}), part_of(bytes, {2 * kCell, 10 * kCell}));
}

TEST(Read, TurnsToOfflineMembersLastAndTellsUnavailableFromDamaged) {
  Rig rig(3);
  const auto stripe = rig.store(aes(), noise(kMiB));
  rig.members[Rig::index_of(*stripe, 0)]->set_offline("seemed away");
  EXPECT_EQ(rig.read(stripe, {0, 10}), part_of(noise(kMiB), {0, 10}));
  EXPECT_TRUE(rig.holder(*stripe, 0).requests(Verb::kGet).empty());

  rig.lose_share(*stripe, 1);
  EXPECT_EQ(rig.read(stripe), noise(kMiB));
  rig.take_away(Rig::index_of(*stripe, 0));
  EXPECT_EQ(fault_of([&] { rig.read(stripe); }), Fault::kUnavailable);
  EXPECT_EQ(fault_of([&] { rig.read(stripe, {kMiB - 1, 2}); }), Fault::kCorrupt);
}

TEST(Read, GoesAroundAFrozenBackendUnlessItIsMinimal) {
  for (const ReadMode mode : {ReadMode::kHedged, ReadMode::kGreedy, ReadMode::kMinimal}) {
    Rig rig(3, Time::kReal, mode == ReadMode::kMinimal ? 700ms : 30s);
    rig.options.read_mode = mode;
    const auto stripe = rig.store(aes(), noise(kMiB));
    rig.holder(*stripe, 0).freeze();
    for (std::uint64_t offset = 0; offset < kMiB; offset += 4 * kCell) {
      ASSERT_EQ(rig.read(stripe, {offset, 4096}), part_of(noise(kMiB), {offset, 4096}));
    }
    EXPECT_EQ(rig.members[Rig::index_of(*stripe, 0)]->online(), mode != ReadMode::kMinimal);
    if (mode == ReadMode::kHedged) {
      EXPECT_LE(rig.holder(*stripe, 0).requests(Verb::kGet).size(), 8) << "it should be avoided";
    }
  }
}

TEST(Read, AvoidsASlowBackendUntilAProbeShowsThatItHasRecovered) {
  Rig rig(3);
  const auto stripe = rig.store(aes(), noise(kMiB));
  FakeBackend& slow = rig.holder(*stripe, 0);
  const auto gets_for_a_cell = [&] {
    for (const auto& backend : rig.backends) backend->forget_requests();
    rig.read(stripe, {0, 4096});
    return rig.count(Verb::kGet) - slow.requests(Verb::kGet).size();
  };
  slow.set_delay(1s);
  EXPECT_EQ(gets_for_a_cell(), 0);
  EXPECT_EQ(gets_for_a_cell(), 2);
  slow.set_delay({});
  rig.clock.sleep_for(1s);
  gets_for_a_cell();
  EXPECT_EQ(gets_for_a_cell(), 0);
}

TEST(ReadAhead, FetchesEachCellOnceInFewRequests) {
  Rig rig(3, Time::kReal);
  rig.options.read_mode = ReadMode::kMinimal;
  rig.options.read_memory_bytes = 32 * kMiB;
  const Bytes bytes = noise(8 * kMiB);
  const std::vector stripes = {rig.store(aes(), bytes), rig.store(aes(), bytes),
                               rig.store(aes(), bytes)};
  for (const auto& stripe : stripes) {
    for (Range range{0, 64 * kKiB}; range.offset < bytes.size(); range.offset += range.size) {
      rig.fetcher().prefetch(stripe, {range.offset, 2 * kMiB});
      ASSERT_EQ(rig.read(stripe, range), part_of(bytes, range));
    }
  }
  EXPECT_EQ(rig.bytes_fetched(), 3 * 512 * kTaggedCell);
  EXPECT_EQ(rig.count(Verb::kGet), 3 * 4 * 2);  // this budget gives slices of 2 MiB
}

TEST(ReadAhead, StaysWithinItsBudgetAndEvictsWhatWasConsumedFirst) {
  Rig rig(3);
  rig.options.read_memory_bytes = 4 * kMiB;
  const auto stripe = rig.store(aes(), noise(8 * kMiB));
  rig.fetcher().prefetch(stripe, {0, 8 * kMiB});
  EXPECT_GT(rig.bytes_fetched(), kMiB);
  EXPECT_LT(rig.bytes_fetched(), 2 * kMiB);

  rig.read(stripe, {512 * kKiB, 512 * kKiB});
  rig.fetcher().prefetch(stripe, {4 * kMiB, 4 * kMiB});
  const std::size_t gets = rig.count(Verb::kGet);
  rig.read(stripe, {0, 512 * kKiB});
  rig.read(stripe, {4 * kMiB, 512 * kKiB});
  EXPECT_EQ(rig.count(Verb::kGet), gets);
}

TEST(ReadAhead, ServesManyReadersAtOnceOnLittleMemory) {
  Rig rig(3, Time::kReal);
  rig.options.read_memory_bytes = 2 * kMiB;
  const Bytes bytes = noise(4 * kMiB);
  const auto stripe = rig.store(coding_of(SchemeKind::kSsms, 2, 1), bytes);
  Fetcher& fetcher = rig.fetcher();
  std::vector<std::jthread> readers;
  for (std::uint64_t reader = 0; reader < 40; ++reader) {
    readers.emplace_back([&, reader] {
      for (std::uint64_t step = 0; step < 10; ++step) {
        const Range range{(reader * 77'777) + (step * 50'000), 50'000};
        fetcher.prefetch(stripe, {range.end(), 300'000});
        EXPECT_EQ(rig.read(stripe, range), part_of(bytes, range));
      }
    });
  }
}

class DiskCached : public testing::Test {
 protected:
  DiskCached() {
    require(mkdtemp(directory.data()) != nullptr);
    rig.options.disk_cache = {directory, 2 * kMiB};
  }
  ~DiskCached() override {
    for (const char* name : {"blocks", "index"}) unlink(path_of(name).c_str());
    rmdir(directory.c_str());
  }

  std::string path_of(const char* name) const { return directory + "/strewfs-cache." + name; }
  std::string content_of(const char* name) const { return read_file(path_of(name), kGiB); }

  std::string directory = testing::TempDir() + "strewfs-cache-XXXXXX";
  Rig rig{3};
  const Bytes bytes = noise(kMiB + 5);
  const StripePointer stripe = rig.store(coding_of(SchemeKind::kRs, 2, 1), bytes);
};

TEST_F(DiskCached, ServesTheNextMountAndHoldsNothingReadable) {
  rig.read(stripe, {70'000, 10});
  EXPECT_EQ(rig.read(stripe), bytes);
  rig.go_cold();
  EXPECT_EQ(rig.read(stripe, {1, kMiB + 4}), part_of(bytes, {1, kMiB + 4}));
  EXPECT_EQ(rig.count(Verb::kGet), 0);
  EXPECT_EQ(content_of("blocks").find(as_text(bytes).substr(0, 16)), std::string::npos);
}

TEST_F(DiskCached, KeepsToItsLimitEvenWhenThatShrinks) {
  EXPECT_EQ(rig.read(rig.store(aes(), noise(5 * kMiB))), noise(5 * kMiB));
  EXPECT_LE(content_of("blocks").size() + content_of("index").size(), 2 * kMiB);
  rig.go_cold();
  rig.options.disk_cache->size_bytes = 300 * kKiB;
  EXPECT_EQ(rig.read(stripe), bytes);
  EXPECT_LE(content_of("blocks").size() + content_of("index").size(), 300 * kKiB);
}

TEST_F(DiskCached, TakesDamageForAMissAndMendsIt) {
  for (const char* name : {"blocks", "index"}) {
    rig.read(stripe);
    rig.go_cold();
    write_fully_at(open_file(path_of(name), O_WRONLY).get(), 20, noise(100));
    EXPECT_EQ(rig.read(stripe), bytes);
    EXPECT_GT(rig.count(Verb::kGet), 0);
    rig.go_cold();
    EXPECT_EQ(rig.read(stripe), bytes);
    EXPECT_EQ(rig.count(Verb::kGet), 0) << name;
  }
}

TEST_F(DiskCached, IsDoneWithoutIfItCannotBeOpened) {
  rig.options.disk_cache->directory = "/dev/null/cache";
  EXPECT_EQ(rig.read(stripe), bytes);
}

std::vector<ShareCondition> conditions_of(const StripeHealth& health) {
  std::vector<ShareCondition> conditions;
  for (const ShareHealth& share : health.shares) conditions.push_back(share.condition);
  return conditions;
}

TEST(Check, TellsEachSharesConditionAndWhichBytesAreUnreadable) {
  using enum ShareCondition;
  Rig rig(5);
  rig.options.read_memory_bytes = kMiB;  // several batches
  const auto stripe = rig.store(aes(2, 3), noise(40 * kCell));
  EXPECT_TRUE(check_stripe(rig.options, *stripe).whole());

  rig.lose_share(*stripe, 0);
  rig.damage_cell(*stripe, 1, 17);
  rig.edit_share(*stripe, 2, [](std::string& object) { object.resize((19 * kTaggedCell) - 1); });
  rig.take_away(Rig::index_of(*stripe, 3));
  StripeHealth health = check_stripe(rig.options, *stripe);
  EXPECT_EQ(conditions_of(health),
            (std::vector{kMissing, kDamaged, kDamaged, kUnreachable, kGood}));
  EXPECT_TRUE(health.readable());

  rig.damage_cell(*stripe, 4, 17);
  rig.damage_cell(*stripe, 4, 18);
  health = check_stripe(rig.options, *stripe);
  EXPECT_EQ(health.unreadable, (std::vector<Range>{{34 * kCell, 4 * kCell}}));
  EXPECT_FALSE(health.lost) << "the backend that is away may have them";

  rig.damage_cell(*stripe, 2, 17);
  EXPECT_TRUE(check_stripe(rig.options, *stripe).lost);
}

TEST(Rebuild, MendsAllSharesAtOnceWhereTheirDamageIsInDifferentRows) {
  Rig rig(3);
  const auto stripe = rig.store(aes(), noise(6 * kCell));
  std::vector<ShareTarget> targets;
  for (int share = 0; share < 3; ++share) {
    rig.damage_cell(*stripe, share, share);
    targets.push_back({share, rig.members[Rig::index_of(*stripe, share)].get()});
  }
  EXPECT_TRUE(
      check_stripe(rig.options, rebuild_shares(rig.options, *stripe, targets, Epoch{7})).whole());
  rig.expect_one_share_of_a_stripe_each();

  rig.damage_cell(*stripe, 1, 0);
  EXPECT_EQ(fault_of([&] { rebuild_shares(rig.options, *stripe, targets, Epoch{7}); }),
            Fault::kCorrupt);
}

TEST(Rebuild, RefusesToShowABackendASecondShare) {
  Rig rig(3);
  const auto stripe = rig.store(aes(), noise(100));
  const ShareTarget target{0, rig.members[Rig::index_of(*stripe, 1)].get()};
  EXPECT_EQ(fault_of([&] { rebuild_shares(rig.options, *stripe, {target}, Epoch{8}); }),
            Fault::kFailed);
  EXPECT_EQ(rig.count(Verb::kPut), 3);
}

}  // namespace
}  // namespace strewfs
