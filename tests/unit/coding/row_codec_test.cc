#include "coding/schemes/row_codec.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <climits>
#include <random>
#include <set>

#include "tests/unit/coding/coded_row.h"

namespace strewfs {
namespace {

struct Shape {
  int k, r, z;
};

// Every scheme in each of `shapes` that it can take, with its default cipher or with every one.
std::vector<Coding> codings_in(const std::vector<Shape>& shapes, bool every_cipher = false) {
  std::vector<Coding> codings;
  for (const SchemeTraits& traits : all_schemes()) {
    for (const auto [k, r, z] : shapes) {
      for (const CipherKind cipher : all_ciphers()) {
        const Coding coding = with_cipher(coding_of(traits.kind, k, r, z), cipher);
        if (find_flaw(coding) || (!every_cipher && cipher != traits.default_cipher)) continue;
        codings.push_back(coding);
      }
    }
  }
  return codings;
}

std::vector<Coding> small_codings() {
  return codings_in({{1, 0, 1}, {1, 2, 2}, {2, 0, 1}, {2, 1, 1}, {3, 2, 2}, {4, 3, 1}, {5, 2, 3}});
}

Bytes part_of(const Bytes& bytes, Range range) {
  const ByteView part = ByteView(bytes).subspan(range.offset, range.size);
  return {part.begin(), part.end()};
}

class EachEngine : public testing::TestWithParam<EngineKind> {
 protected:
  static CodedRow encode(const Coding& coding, ByteView plain) {
    return {coding, plain, {.engine = GetParam()}};
  }

  std::size_t below(std::size_t limit) { return dice_() % limit; }

  Range some_range(std::size_t size) {
    const std::size_t offset = below(size);
    return {offset, 1 + below(below(2) == 0 ? size - offset : std::min(size - offset, 20UL))};
  }

  std::vector<int> some_shares(const Coding& coding, std::size_t count) {
    std::vector<int> shares = members_of(first_shares(coding.share_count()));
    std::ranges::shuffle(shares, dice_);
    shares.resize(count);
    return shares;
  }

 private:
  std::mt19937 dice_{20180604};
};

INSTANTIATE_TEST_SUITE_P(RowCodec, EachEngine, testing::ValuesIn(kEngines), [](const auto& test) {
  return test.param == EngineKind::kIsal ? "Isal" : "Jerasure";
});

TEST_P(EachEngine, EveryLengthRoundTripsUnderEveryCipher) {
  for (const Coding& coding : codings_in({{1, 1, 1}, {3, 2, 2}}, true)) {
    for (std::size_t size = 1; size <= row_capacity(coding); ++size) {
      const Bytes plain = seeded_bytes(size);
      const CodedRow row = encode(coding, plain);
      ASSERT_EQ(row.read(row.all_shares()), plain) << describe(coding);
      ASSERT_EQ(row.read(row.all_shares() & ~first_shares(coding.parity)), plain)
          << describe(coding);
    }
  }
}

TEST_P(EachEngine, EverySufficientSetDecodesAndRebuildsAtEveryEdge) {
  for (const Coding& coding : small_codings()) {
    const std::size_t full = row_capacity(coding);
    for (const std::size_t size : std::set<std::size_t>{1, 16, 63, 64, 65, full - 1, full}) {
      if (size > full) continue;
      const Bytes plain = seeded_bytes(size);
      const CodedRow row = encode(coding, plain);
      for (const ShareSet shares : subsets_of_size(coding.share_count(), coding.shares_to_read())) {
        ASSERT_EQ(row.read(shares), plain) << describe(coding) << " from " << shares;
        for (const int lost : members_of(row.all_shares() & ~shares)) {
          ASSERT_EQ(row.rebuild(shares, lost), row.cells[lost]) << describe(coding);
        }
      }
    }
  }
}

TEST_P(EachEngine, OneShareTooFewIsAnError) {
  for (const Coding& coding : small_codings()) {
    const CodedRow row = encode(coding, seeded_bytes(row_capacity(coding)));
    const Range whole{0, row.row.size_bytes};
    for (const ShareSet few : subsets_of_size(coding.share_count(), coding.shares_to_read() - 1)) {
      const int lost = members_of(row.all_shares() & ~few).front();
      ASSERT_EQ(plan_read(coding, whole.size, whole, members_of(few)), std::nullopt);
      ASSERT_EQ(fault_of([&] { row.read(few); }), Fault::kCorrupt) << describe(coding);
      ASSERT_EQ(fault_of([&] { row.rebuild(few, lost); }), Fault::kCorrupt) << describe(coding);
    }
  }
}

TEST_P(EachEngine, AnyRangeReadsFromJustThePlannedSharesOrFailsAsPlanned) {
  for (const Coding& coding : codings_in({{1, 1, 1}, {2, 1, 1}, {4, 2, 2}}, true)) {
    for (int round = 0; round < 60; ++round) {
      const std::size_t full = row_capacity(coding);
      const Bytes plain = seeded_bytes(round % 2 == 0 ? full : 1 + below(full));
      const CodedRow row = encode(coding, plain);
      const Range wanted = some_range(plain.size());
      const std::vector<int> up =
          some_shares(coding, coding.share_count() - below(coding.parity + 2));
      ShareSet available;
      for (const int share : up) available.set(share);

      const std::optional<ShareSet> plan = plan_read(coding, plain.size(), wanted, up);
      if (!plan) {
        ASSERT_LT(std::ssize(up), coding.shares_to_read());
        ASSERT_EQ(fault_of([&] { row.read(available, wanted); }), Fault::kCorrupt);
        continue;
      }
      ASSERT_EQ(*plan & available, *plan);
      ASSERT_EQ(row.read(*plan, wanted), part_of(plain, wanted)) << describe(coding);
      ASSERT_EQ(row.read(available, wanted), part_of(plain, wanted)) << describe(coding);
    }
  }
}

TEST_P(EachEngine, SixtyFourSharesWork) {
  for (const Coding& coding :
       codings_in({{64, 0, 63}, {1, 63, 0}, {40, 24, 7}, {1, 0, 63}, {30, 20, 14}, {2, 61, 1}})) {
    const Bytes plain = seeded_bytes(row_capacity(coding));
    const CodedRow row = encode(coding, plain);
    for (int round = 0; round < 3; ++round) {
      const std::vector<int> order = some_shares(coding, coding.share_count());
      const ShareSet shares = plan_read(coding, plain.size(), {0, plain.size()}, order).value();
      ASSERT_EQ(row.read(shares), plain) << describe(coding);
      if (coding.parity > 0) {
        ASSERT_EQ(row.rebuild(shares, order.back()), row.cells[order.back()]) << describe(coding);
      }
    }
  }
}

// One codec for a whole stripe, with real cell sizes, every view at an odd address, and the rows
// read back out of order.
TEST_P(EachEngine, OneCodecServesAStripeOfUnalignedRows) {
  for (Coding coding : codings_in({{3, 2, 2}}, true)) {
    coding.cell_size = 16 * kKiB;
    const std::size_t full = row_capacity(coding);
    const std::vector<std::size_t> sizes = {full, 100, full - 1, full};
    const Bytes plain = seeded_bytes(full + 8);
    const auto random = make_stream_random(key_of(9));
    RowCodec codec(coding, test_keys(), GetParam());
    std::vector<Bytes> key_cells(coding.share_count(), Bytes(key_cell_size(coding)));
    if (key_cell_size(coding) > 0) codec.encode_key(*random, CodedRow::writable(key_cells));

    Bytes memory(sizes.size() * coding.share_count() * (coding.cell_size + 32));
    MutableByteView free = memory;
    std::vector<std::vector<MutableByteView>> rows(sizes.size());
    for (std::size_t number = 0; number < sizes.size(); ++number) {
      for (int share = 0; share < coding.share_count(); ++share) {
        rows[number].push_back(free.subspan(3, cell_size_for(coding, sizes[number])));
        free = free.subspan(3 + rows[number].back().size());
      }
      codec.encode(number, ByteView(plain).subspan(number, sizes[number]), *random, rows[number]);
    }

    for (int round = 0; round < 12; ++round) {
      const std::size_t number = below(sizes.size());
      std::vector<ByteView> cells(rows[number].begin(), rows[number].end());
      for (const int lost : some_shares(coding, below(3))) cells[lost] = {};
      const Range wanted = some_range(sizes[number]);
      Bytes out(wanted.size + 1);
      codec.decode({number, sizes[number]}, wanted, cells, MutableByteView(out).subspan(1));
      ASSERT_EQ(part_of(out, {1, wanted.size}),
                part_of(plain, {number + wanted.offset, wanted.size}))
          << describe(coding);
    }
  }
}

TEST_P(EachEngine, AnySecrecyPlusOneKeyCellsGiveTheKeyAndFewerDoNot) {
  const Coding coding = coding_of(SchemeKind::kSsms, 4, 2, 2);
  const Bytes plain = seeded_bytes(200);
  const CodedRow row = encode(coding, plain);
  RowCodec codec(coding, test_keys(), GetParam());
  for (const ShareSet shares : subsets_of_size(6, 3)) {
    const std::vector<ByteView> key_cells = CodedRow::only(row.key_cells, shares);
    codec.decode_key(key_cells);
    Bytes out(plain.size());
    codec.decode(row.row, {0, out.size()}, CodedRow::only(row.cells, row.all_shares()), out);
    EXPECT_EQ(out, plain);
    for (const int lost : members_of(row.all_shares() & ~shares)) {
      Bytes cell(key_cell_size(coding));
      codec.rebuild_key(key_cells, lost, cell);
      EXPECT_EQ(cell, row.key_cells[lost]);
    }
  }
  for (const ShareSet shares : subsets_of_size(6, 2)) {
    EXPECT_EQ(fault_of([&] { codec.decode_key(CodedRow::only(row.key_cells, shares)); }),
              Fault::kCorrupt);
  }
}

TEST(RowCodec, CellsDependNeitherOnTheEngineNorOnWhatTheMemoryHeld) {
  for (const Coding& coding : codings_in({{1, 1, 1}, {5, 3, 2}}, true)) {
    for (const std::size_t size : {std::size_t{1}, std::size_t{50}, row_capacity(coding)}) {
      const Bytes plain = seeded_bytes(size);
      const CodedRow one(coding, plain, {.engine = EngineKind::kIsal, .litter = 0x00});
      const CodedRow other(coding, plain, {.engine = EngineKind::kJerasure, .litter = 0xff});
      ASSERT_EQ(one.cells, other.cells) << describe(coding);
      ASSERT_EQ(one.key_cells, other.key_cells) << describe(coding);
    }
  }
}

TEST(RowCodec, ACellOfTheWrongSizeIsAnError) {
  CodedRow row(coding_of(SchemeKind::kAes, 2, 1), seeded_bytes(128));
  row.cells[1].resize(48);
  EXPECT_EQ(fault_of([&] { row.read(row.all_shares()); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { row.rebuild(0b011, 2); }), Fault::kCorrupt);
}

TEST(RowCodec, GcmRefusesAChangedPiece) {
  CodedRow row(with_cipher(coding_of(SchemeKind::kAes, 2, 1), CipherKind::kAes128Gcm),
               seeded_bytes(128));
  row.cells[0][63] ^= 1;
  EXPECT_EQ(fault_of([&] { row.read(0b001, {0, 1}); }), Fault::kCorrupt);
}

TEST(RowCodec, CellsShrinkToFitAndOnlyGcmGrowsThem) {
  Coding coding = coding_of(SchemeKind::kAes, 4, 1);
  coding.cell_size = 16384;
  EXPECT_EQ(row_capacity(coding), 65536);
  EXPECT_EQ(cell_size_for(coding, 65536), 16384);
  EXPECT_EQ(cell_size_for(coding, 65), 32);
  EXPECT_EQ(cell_size_for(coding, 1), 16);
  EXPECT_EQ(cell_size_for(with_cipher(coding, CipherKind::kAes256Cbc), 65536), 16384);
  EXPECT_EQ(cell_size_for(with_cipher(coding, CipherKind::kAes256Gcm), 65536), 16400);
  EXPECT_EQ(row_capacity(with_cipher(coding, CipherKind::kAes256Gcm)), 65536);

  const Coding aont = coding_of(SchemeKind::kAontRs, 8, 1);
  EXPECT_EQ(row_capacity(aont), 8 * 64 - 32);
  EXPECT_EQ(cell_size_for(aont, 1), 32);  // so that a missing cell cannot be guessed
}

TEST(Convergence, EqualRowsGiveEqualCellsInAnyStripeButOnlyUnderOneSecret) {
  const Coding coding = coding_of(SchemeKind::kCaontRs, 3, 1);
  const Bytes chunk = seeded_bytes(20 * row_capacity(coding) + 5);
  const CodedRow row(coding, chunk);
  const CodedRow elsewhere(coding, chunk,
                           {.keys = {key_of(8), key_of(2)}, .number = 99, .random_seed = 5});
  const CodedRow foreign(coding, chunk, {.keys = {key_of(1), key_of(8)}});
  EXPECT_EQ(row.cells, elsewhere.cells);
  EXPECT_NE(row.cells[0], foreign.cells[0]);
  EXPECT_EQ(row.read(0b1101), chunk);
}

TEST(Convergence, ADamagedChunkOrAWrongSecretFailsTheHash) {
  CodedRow row(coding_of(SchemeKind::kCaontRs, 3, 1), seeded_bytes(150));
  CodedRow foreign = row;
  foreign.options.keys.convergence = key_of(8);
  row.cells[2][0] ^= 1;
  EXPECT_EQ(fault_of([&] { row.read(0b0111, {0, 1}); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { foreign.read(0b0111); }), Fault::kCorrupt);
}

TEST(PlanRead, OneHealthyCellCostsWhatEachSchemePromises) {
  const std::vector<std::pair<SchemeKind, std::size_t>> costs = {
      {SchemeKind::kRs, 1},      {SchemeKind::kAes, 1},       {SchemeKind::kChacha, 1},
      {SchemeKind::kSsms, 1},    {SchemeKind::kAontRs, 8},    {SchemeKind::kCaontRs, 8},
      {SchemeKind::kShamir, 10}, {SchemeKind::kSecureRaid, 3}};
  for (const auto& [scheme, cost] : costs) {
    const Coding coding = coding_of(scheme, 8, 2, 2);
    const std::vector<int> up = members_of(first_shares(coding.share_count()));
    const std::size_t full = row_capacity(coding);
    EXPECT_EQ(plan_read(coding, full, {3 * 64, 64}, up)->count(), cost) << describe(coding);
    EXPECT_EQ(plan_read(coding, full, {0, full}, up)->count(), coding.shares_to_read());
  }
}

TEST(PlanRead, TakesTheEarlierSharesWhereThereIsAChoice) {
  const Coding coding = coding_of(SchemeKind::kAes, 2, 2);
  EXPECT_EQ(plan_read(coding, 128, {0, 128}, std::vector{3, 3, 1, 0}), ShareSet(0b1010));
  EXPECT_EQ(plan_read(coding, 128, {0, 10}, std::vector{3, 1, 0}), ShareSet(0b0001));
  EXPECT_EQ(plan_read(coding, 128, {0, 10}, std::vector{3, 2, 1}), ShareSet(0b1100));
  EXPECT_EQ(plan_read(coding, 128, {0, 10}, std::vector{0}), ShareSet(0b0001));
  EXPECT_EQ(plan_read(coding, 128, {5, 0}, {}), ShareSet());
}

TEST(FindFlaw, NamesTheSettingAtFault) {
  using enum SchemeKind;
  const CipherKind ctr = CipherKind::kAes256Ctr;
  const std::vector<std::pair<Coding, std::string>> cases = {
      {{SchemeKind{200}, ctr, 2, 1, 0}, "scheme number 200"},
      {{kAes, CipherKind{200}, 2, 1, 0}, "cipher number 200"},
      {{kAes, CipherKind::kNone, 2, 1, 0}, "cipher none"},
      {{kChacha, CipherKind::kNone, 2, 1, 0}, "cipher none"},
      {{kRs, ctr, 2, 1, 0}, "does not encrypt"},
      {{kCaontRs, CipherKind::kAes256Gcm, 2, 1, 1}, "always masks"},
      {{kAes, ctr, 0, 1, 0}, "data is 0"},
      {{kAes, ctr, 2, -1, 0}, "parity is -1"},
      {{kAes, ctr, 60, 5, 0}, "65 shares"},
      {{kShamir, ctr, 60, 2, 3}, "65 shares"},
      {{kAes, ctr, 2, 1, 1}, "cannot give secrecy 1"},
      {{kShamir, ctr, 2, 1, 0}, "secrecy 0"},
      {{kSsms, ctr, 1, 1, 0}, "data of 2 or more"},
      {{kSsms, ctr, 3, 1, 3}, "from 1 to 2"},
      {{kAontRs, ctr, 3, 1, 1}, "always gives secrecy 2"},
      {{kAes, ctr, 2, 1, 0, 0}, "cell_size"},
      {{kAes, ctr, 2, 1, 0, 100}, "cell_size"},
      {{kAes, ctr, 2, 1, 0, 1U << 31}, "cell_size"},
  };
  for (const auto& [coding, words] : cases) {
    const std::string flaw = find_flaw(coding).value_or("no flaw");
    EXPECT_NE(flaw.find(words), std::string::npos) << flaw << "; expected: " << words;
  }
}

TEST(FindFlaw, WhateverPassesAmongGarbageWorks) {
  const std::array counts = {INT_MIN, -64, -1, 0, 1, 2, 63, 65, INT_MAX};
  int passed = 0;
  for (std::uint8_t scheme = 0; scheme < 10; ++scheme) {
    for (const int k : counts) {
      for (const int r : counts) {
        for (const int z : counts) {
          const Coding coding{SchemeKind{scheme}, CipherKind::kAes256Ctr, k, r, z, 64};
          if (find_flaw(coding)) continue;
          const CodedRow row(coding, seeded_bytes(20));
          ASSERT_EQ(row.read(row.all_shares()), seeded_bytes(20)) << describe(coding);
          ++passed;
        }
      }
    }
  }
  EXPECT_GT(passed, 0);
}

}  // namespace
}  // namespace strewfs
