#include <filesystem>
#include <thread>

#include "crypto/hash.h"
#include "stripe/cache/disk_cache.h"
#include "stripe/format/share_table.h"
#include "stripe/rebuild.h"
#include "tests/unit/stripe/rig.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kCell = 16 * kKiB;

struct SignedRig : Rig {
  explicit SignedRig(int backend_count, HashKind hash = HashKind::kSha256, Time time = Time::kFake)
      : Rig(backend_count, time) {
    options.table_hash = hash;
    options.read_mode = ReadMode::kMinimal;
  }

  // As any reader could: other bytes under a valid tag, and perhaps a table to match.
  void forge_cell(Stripe stripe, int share, std::int64_t row, bool with_table = false) {
    edit_share(stripe, share, [&](std::string& bytes) {
      const MutableByteView object(reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.size());
      const Range place = ShareLayout(stripe).cell(row);
      object[place.offset] ^= 1;
      StripeCodec(options, stripe).write_tag(share, row, object.subspan(place.offset, place.size));
      if (with_table) write_table(stripe, share, object, *random);
    });
  }

  std::size_t table_gets(const Stripe& stripe) const {
    std::size_t gets = 0;
    for (const auto& backend : backends) {
      for (const auto& request : backend->requests(Verb::kGet)) {
        gets += request.range.end() > ShareLayout(stripe).table().offset ? 1 : 0;
      }
    }
    return gets;
  }
};

TEST(SignedShares, WithoutATableAForgedCellIsBelieved) {
  SignedRig rig(3, HashKind::kNone);
  const Bytes bytes = noise(100'000);
  const StripePointer stripe = rig.store(aes(), bytes);
  EXPECT_EQ(ShareLayout(*stripe).table().size, 0);
  rig.forge_cell(*stripe, 0, 0);
  EXPECT_NE(rig.read(stripe), bytes);
}

TEST(SignedShares, ATableIsASaltAndTheDigestsOfTheCells) {
  for (const HashKind hash : {HashKind::kSha256, HashKind::kSha384, HashKind::kSha512}) {
    SignedRig rig(3, hash);
    const StripePointer stripe = rig.store(aes(), noise((2 * kCell) + 100));
    const std::string object = rig.holder(*stripe, 2).objects().at(share_name(*stripe, 2));
    const std::string table = object.substr(object.size() - 32 - (2 * digest_size(hash)));
    const std::size_t last_cell_bytes = object.size() - table.size() - kCell - 32;
    EXPECT_EQ(table.substr(32),
              sha2(hash, as_bytes(object).first(kCell)) +
                  sha2(hash, as_bytes(object).subspan(kCell + 16, last_cell_bytes)));
    EXPECT_EQ(stripe->shares[2].table_digest, sha2(hash, as_bytes(table)));
  }
}

TEST(SignedShares, AForgedCellIsAnErasureUnderEveryScheme) {
  const Bytes bytes = noise(200'000);
  for (const SchemeKind scheme :
       {SchemeKind::kRs, SchemeKind::kAes, SchemeKind::kChacha, SchemeKind::kSsms,
        SchemeKind::kAontRs, SchemeKind::kCaontRs, SchemeKind::kShamir, SchemeKind::kSecureRaid}) {
    for (const bool with_table : {false, true}) {
      SCOPED_TRACE(fmt::format("{}, {}", traits_of(scheme).name, with_table));
      const Coding coding = coding_of(scheme, 2, 1);
      SignedRig rig(coding.share_count());
      const StripePointer stripe = rig.store(coding, bytes);
      const std::int64_t row = ShareLayout(*stripe).first_row();

      rig.forge_cell(*stripe, 0, row, with_table);
      EXPECT_EQ(rig.read(stripe), bytes);
      const StripeHealth health = check_stripe(rig.options, *stripe);
      EXPECT_EQ(health.shares[0].condition, ShareCondition::kDamaged);
      EXPECT_EQ(health.shares[1].condition, ShareCondition::kGood);
      EXPECT_TRUE(health.readable());

      rig.forge_cell(*stripe, 1, row, with_table);
      rig.go_cold();
      EXPECT_EQ(fault_of([&] { rig.read(stripe); }), Fault::kCorrupt);
      EXPECT_TRUE(check_stripe(rig.options, *stripe).lost);
    }
  }
}

TEST(SignedShares, ACachedTableCatchesACellForgedLater) {
  SignedRig rig(3);
  const Bytes bytes = noise(200'000);
  const StripePointer stripe = rig.store(aes(), bytes);
  EXPECT_EQ(rig.read(stripe), bytes);
  rig.forge_cell(*stripe, 0, 1, true);
  EXPECT_EQ(rig.read(stripe), bytes);
}

TEST(SignedShares, RebuildingGivesAGoodShareAndANewTable) {
  SignedRig rig(3, HashKind::kSha384);
  const Bytes bytes = noise(200'000);
  const StripePointer stripe = rig.store(aes(), bytes);
  rig.forge_cell(*stripe, 0, 2, true);
  Member* holder = rig.members[Rig::index_of(*stripe, 0)].get();
  const auto rebuilt =
      std::make_shared<const Stripe>(rebuild_shares(rig.options, *stripe, {{0, holder}}, Epoch{8}));
  EXPECT_TRUE(check_stripe(rig.options, *rebuilt).whole());
  rig.lose_share(*rebuilt, 1);
  EXPECT_EQ(rig.read(rebuilt), bytes);
}

TEST(SignedShares, AShareCutShortCostsFewRequestsAndIsReadAround) {
  SignedRig rig(3);
  const Bytes bytes = noise(kMiB);
  const StripePointer stripe = rig.store(aes(), bytes);
  rig.edit_share(*stripe, 0, [](std::string& object) { object.pop_back(); });
  EXPECT_EQ(rig.read(stripe), bytes);
  EXPECT_EQ(rig.count(Verb::kGet), 3);
  EXPECT_EQ(check_stripe(rig.options, *stripe).shares[0].condition, ShareCondition::kDamaged);
}

TEST(SignedShares, RandomReadsFetchTheirCellsAndOneTable) {
  SignedRig rig(3);
  const Bytes bytes = noise(kMiB);
  const StripePointer stripe = rig.store(aes(), bytes);
  for (const std::uint64_t row : {3, 17, 9}) {
    const Range range{row * 2 * kCell, 4 * kKiB};
    EXPECT_EQ(rig.read(stripe, range), part_of(bytes, range));
  }
  EXPECT_EQ(rig.bytes_fetched(), (3 * (kCell + 16)) + 32 + (32 * 32));
}

TEST(SignedShares, ASmallStripeComesWithItsTableInOneRequest) {
  SignedRig rig(3);
  const StripePointer stripe = rig.store(aes(), noise(1000));
  EXPECT_EQ(rig.read(stripe, {0, 10}), part_of(noise(1000), {0, 10}));
  EXPECT_EQ(rig.count(Verb::kGet), 1);
}

TEST(SignedShares, ReadsSideBySideShareOneFetchOfTheTableInTheSameRound) {
  SignedRig rig(3, HashKind::kSha256, Time::kReal);
  const Bytes bytes = noise(kMiB);
  const StripePointer stripe = rig.store(aes(), bytes);
  rig.go_cold();
  rig.fetcher();
  rig.holder(*stripe, 0).freeze();
  std::vector<std::jthread> readers;
  for (const std::uint64_t row : {1, 5, 9}) {
    readers.emplace_back([&, range = Range{row * 2 * kCell, 100}] {
      EXPECT_EQ(rig.read(stripe, range), part_of(bytes, range));
    });
  }
  EXPECT_TRUE(eventually([&] { return rig.count(Verb::kGet) == 4; }));
  rig.holder(*stripe, 0).thaw();
  readers.clear();
  EXPECT_EQ(rig.table_gets(*stripe), 1);
}

TEST(SignedShares, TheDiskCacheServesOnlyWhatThisProcessVerified) {
  SignedRig rig(3);
  const std::string directory = testing::TempDir() + to_hex(kernel_random().draw<Digest>());
  rig.options.disk_cache = {directory, 4 * kMiB};
  const Bytes bytes = noise(DiskCache::kBlockBytes);
  const StripePointer stripe = rig.store(aes(), bytes);
  DiskCache(*rig.options.disk_cache, rig.options.keys->at(0).data, *rig.random)
      .put(stripe->id, 0, Bytes(bytes.size()));

  EXPECT_EQ(rig.read(stripe), bytes);
  const std::size_t gets = rig.count(Verb::kGet);
  EXPECT_EQ(rig.read(stripe), bytes);
  EXPECT_EQ(rig.count(Verb::kGet), gets);
  std::filesystem::remove_all(directory);
}

}  // namespace
}  // namespace strewfs
