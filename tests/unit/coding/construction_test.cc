// What round trips cannot show: that the shares keep their secret, and are the promised bytes.
#include <erasurecode.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>

#include "base/file.h"
#include "base/text.h"
#include "coding/gf/transform.h"
#include "coding/schemes/secret_split.h"
#include "crypto/hash_stream.h"
#include "tests/unit/coding/coded_row.h"

namespace strewfs {
namespace {

// Gives out the bytes that it was handed.
class ScriptedRandom final : public Random {
 public:
  explicit ScriptedRandom(ByteView script) : rest_(script) {}

  void fill(MutableByteView out) override {
    require(out.size() <= rest_.size());
    copy_bytes(rest_.first(out.size()), out);
    rest_ = rest_.subspan(out.size());
  }

 private:
  ByteView rest_;
};

// The first byte of each share, from k data cells and z random ones that lie end to end.
Bytes encode_first_bytes(const Coding& coding, EngineKind engine, const Bytes& input) {
  const std::size_t data_bytes = row_capacity(coding);
  ScriptedRandom random(ByteView(input).subspan(data_bytes));
  const CodedRow row(coding, ByteView(input).first(data_bytes),
                     {.engine = engine, .random = &random});
  Bytes firsts;
  for (const Bytes& cell : row.cells) firsts.push_back(cell.front());
  return firsts;
}

// The n x (k + z) generator, read off the encoder's output for each unit vector. That the encoder
// is this linear map is checked on a random input.
Matrix observe_generator(const Coding& coding, EngineKind engine) {
  const int inputs = coding.shares_to_read();
  Matrix generator(coding.share_count(), inputs);
  for (int column = 0; column < inputs; ++column) {
    Bytes unit(inputs * coding.cell_size);
    unit[column * coding.cell_size] = 1;
    const Bytes shares = encode_first_bytes(coding, engine, unit);
    for (int share = 0; share < generator.rows(); ++share) {
      generator.at(share, column) = shares[share];
    }
  }
  const Bytes input = seeded_bytes(inputs * coding.cell_size);
  Matrix vector(inputs, 1);
  for (int i = 0; i < inputs; ++i) vector.at(i, 0) = input[i * coding.cell_size];
  EXPECT_EQ((generator * vector).entries(), encode_first_bytes(coding, engine, input));
  return generator;
}

// How many sets of `size` rows are singular in the last `size` columns.
int count_singular_sets(const Matrix& generator, int size) {
  int singular = 0;
  for (const ShareSet shares : subsets_of_size(generator.rows(), size)) {
    const std::vector<int> rows = members_of(shares);
    Matrix square(size, size);
    for (int row = 0; row < size; ++row) {
      for (int column = 0; column < size; ++column) {
        square.at(row, column) = generator.at(rows[row], generator.columns() - size + column);
      }
    }
    if (!square.inverse()) ++singular;
  }
  return singular;
}

TEST(Secrecy, AnyZSharesAreHiddenByTheKeysAndAnyKPlusZDecode) {
  const std::vector<std::array<int, 3>> shapes = {{1, 2, 2}, {3, 2, 2}, {3, 4, 2}, {4, 2, 3},
                                                  {8, 2, 2}, {2, 1, 1}, {1, 0, 1}, {5, 4, 5}};
  for (const SchemeKind scheme : {SchemeKind::kShamir, SchemeKind::kSecureRaid}) {
    for (const auto [k, r, z] : shapes) {
      const Coding coding = with_cipher(coding_of(scheme, k, r, z), CipherKind::kNone);
      for (const EngineKind engine : kEngines) {
        const Matrix generator = observe_generator(coding, engine);
        EXPECT_EQ(count_singular_sets(generator, z), 0) << describe(coding);
        EXPECT_EQ(count_singular_sets(generator, k + z), 0) << describe(coding);
      }
    }
  }
}

// The stock Cauchy code, read off the rs scheme.
Matrix cauchy_generator(int k, int r) {
  return observe_generator(coding_of(SchemeKind::kRs, k, r), EngineKind::kIsal);
}

// Secure RAID as one might first build it: one stock code makes the pads, another the parity.
TEST(Secrecy, TheRankTestCatchesTwoCauchyCodesAlthoughTheyDecode) {
  const int k = 3;
  const int r = 2;
  const int z = 2;
  const Matrix keys_and_pads = cauchy_generator(z, k);
  Matrix padded(z + k, k + z);
  for (int share = 0; share < z + k; ++share) {
    if (share >= z) padded.at(share, share - z) = 1;
    for (int key = 0; key < z; ++key) padded.at(share, k + key) = keys_and_pads.at(share, key);
  }
  const Matrix generator = cauchy_generator(z + k, r) * padded;

  EXPECT_EQ(count_singular_sets(generator, k + z), 0);
  EXPECT_EQ(count_singular_sets(generator, z), 1);
}

TEST(Secrecy, AnyZSharesOfASplitSecretAreHiddenByItsRandomBytes) {
  const int count = 7;
  for (int z = 1; z < count; ++z) {
    Matrix generator(count, z);
    for (int column = 0; column < z; ++column) {
      Bytes unit(z);
      unit[column] = 1;
      ScriptedRandom random(unit);
      const std::vector<Bytes> shares = split_secret(Bytes{0}, count, z, random);
      for (int share = 0; share < count; ++share) generator.at(share, column) = shares[share][0];
    }
    EXPECT_EQ(count_singular_sets(generator, z), 0) << z;
  }
}

TEST(Secrecy, NoBlockOfCiphertextRepeatsAcrossPiecesRowsOrStripes) {
  for (const CipherKind cipher : all_ciphers()) {
    if (cipher == CipherKind::kNone) continue;
    const Coding coding = with_cipher(coding_of(SchemeKind::kAes, 4, 0), cipher);
    std::set<std::string> seen;
    for (const std::uint8_t stripe : {1, 2}) {
      for (const std::uint64_t number : {0UL, 1UL, 2UL, 1UL << 32}) {
        const CodedRow row(coding, Bytes(number == 2 ? 70 : row_capacity(coding)),
                           {.keys = {key_of(stripe)}, .number = number});
        for (const Bytes& cell : row.cells) {
          for (std::size_t offset = 0; offset < cell.size(); offset += 16) {
            ASSERT_TRUE(seen.insert(to_hex(ByteView(cell).subspan(offset, 16))).second)
                << name_of(cipher);
          }
        }
      }
    }
  }
}

TEST(Secrecy, AllTheSharesAreUselessWithoutTheKeyUnlessTheCipherIsNone) {
  const Bytes plain = seeded_bytes(100);
  for (const SchemeKind scheme :
       {SchemeKind::kSsms, SchemeKind::kAontRs, SchemeKind::kShamir, SchemeKind::kSecureRaid}) {
    for (const CipherKind cipher : {CipherKind::kAes256Ctr, CipherKind::kNone}) {
      CodedRow row(with_cipher(coding_of(scheme, 3, 1), cipher), plain);
      row.options.keys = {key_of(8), key_of(9)};
      EXPECT_EQ(row.read(row.all_shares()) == plain, cipher == CipherKind::kNone)
          << describe(row.coding);
    }
  }
}

TEST(Secrecy, EveryShareChangesWithTheRandomBytes) {
  for (const SchemeKind scheme :
       {SchemeKind::kSsms, SchemeKind::kAontRs, SchemeKind::kShamir, SchemeKind::kSecureRaid}) {
    const Coding coding = with_cipher(coding_of(scheme, 3, 2), CipherKind::kNone);
    const CodedRow one(coding, Bytes(1), {.random_seed = 1});
    const CodedRow other(coding, Bytes(1), {.random_seed = 2});
    for (int share = 0; share < coding.share_count(); ++share) {
      EXPECT_NE(one.cells[share], other.cells[share]) << describe(coding);
    }
  }
}

TEST(SecretSplit, AnySecrecyPlusOneSharesJoin) {
  const Bytes secret = seeded_bytes(37);
  for (int secrecy = 0; secrecy < 6; ++secrecy) {
    const std::vector<Bytes> shares = split_secret(secret, 6, secrecy, kernel_random());
    EXPECT_EQ(shares[4] == secret, secrecy == 0);
    for (const ShareSet chosen : subsets_of_size(6, secrecy + 1)) {
      std::map<int, ByteView> views;
      for (const int share : members_of(chosen)) views[share] = shares[share];
      ASSERT_EQ(join_secret(views), secret);
    }
  }
}

TEST(SecretSplit, SharesThatDoNotFitAreAnError) {
  const Bytes share(8);
  const Bytes longer(9);
  EXPECT_EQ(fault_of([&] { join_secret({{0, share}, {1, longer}}); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { join_secret({{0, share}, {64, share}}); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { join_secret({{-1, share}}); }), Fault::kCorrupt);
}

std::vector<Bytes> parity_by_liberasurecode(int k, int r, std::string_view plain) {
  ec_args arguments{.k = k, .m = r, .w = 8, .hd = r, .ct = CHKSUM_NONE};
  const int coder = liberasurecode_instance_create(EC_BACKEND_ISA_L_RS_CAUCHY, &arguments);
  char** data = nullptr;
  char** parity = nullptr;
  std::uint64_t fragment_bytes = 0;
  if (coder <= 0 || liberasurecode_encode(coder, plain.data(), plain.size(), &data, &parity,
                                          &fragment_bytes) != 0) {
    fail(Fault::kFailed, "liberasurecode cannot encode with isa_l_rs_cauchy; install libisal2");
  }
  std::vector<Bytes> cells;
  for (int i = 0; i < r; ++i) {
    cells.emplace_back(parity[i] + sizeof(fragment_header_t), parity[i] + fragment_bytes);
  }
  liberasurecode_encode_cleanup(coder, data, parity);
  liberasurecode_instance_destroy(coder);
  return cells;
}

TEST(Format, ParityEqualsThatOfLiberasurecode) {
  for (const auto& [k, r] : {std::pair{1, 1}, {2, 1}, {6, 3}, {10, 4}, {11, 7}, {20, 4}, {24, 8}}) {
    Coding coding = coding_of(SchemeKind::kRs, k, r);
    coding.cell_size = 4096;
    const Bytes plain = seeded_bytes(row_capacity(coding));
    for (const EngineKind engine : kEngines) {
      const CodedRow row(coding, plain, {.engine = engine});
      EXPECT_EQ(std::vector(row.cells.begin() + k, row.cells.end()),
                parity_by_liberasurecode(k, r, as_text(plain)))
          << describe(coding);
    }
  }
}

std::string digest_line(const Coding& coding) {
  Sha256Stream hash;
  for (const std::size_t size : {std::size_t{1}, std::size_t{100}, row_capacity(coding)}) {
    const CodedRow row(coding, seeded_bytes(size), {.number = 0x0102030405});
    for (const Bytes& cell : row.key_cells) hash.add(cell);
    for (const Bytes& cell : row.cells) hash.add(cell);
  }
  return fmt::format("{} {}", describe(coding), to_hex(std::move(hash).finish()).substr(0, 32));
}

// The digests come from reference_encoder.py. A change here makes stored volumes unreadable.
TEST(Format, EverySchemeAndCipherGivesTheDocumentedBytes) {
  const std::string pinned = read_file(STREWFS_FORMAT_DIGESTS, kMiB);
  std::size_t checked = 0;
  for (const SchemeTraits& traits : all_schemes()) {
    for (const CipherKind cipher : all_ciphers()) {
      const Coding coding = with_cipher(coding_of(traits.kind, 4, 3, 2), cipher);
      if (find_flaw(coding)) continue;
      EXPECT_NE(pinned.find(digest_line(coding)), std::string::npos) << describe(coding);
      ++checked;
    }
  }
  EXPECT_EQ(checked, split(pinned, '\n').size());
}

TEST(Field, MultipliesModulo0x11dAndInverts) {
  EXPECT_EQ(gf_multiply(0x80, 2), 0x1d);
  EXPECT_EQ(gf_power(0, 0), 1);
  for (int value = 1; value < 256; ++value) {
    const auto element = static_cast<std::uint8_t>(value);
    ASSERT_EQ(gf_multiply(element, gf_inverse(element)), 1);
    ASSERT_EQ(gf_power(element, 255), 1);
  }
}

TEST(Transform, EqualsTheMatrixProductAtAnyLengthAndAlignmentAndWritesNothingElse) {
  Matrix matrix(1, 3);
  matrix.at(0, 1) = 1;
  matrix.at(0, 2) = 0x53;
  const Bytes source = seeded_bytes(9000);
  for (const EngineKind engine : kEngines) {
    const auto transform = make_transform(matrix, engine);
    for (const std::size_t size : {1, 3, 15, 16, 17, 31, 63, 64, 65, 130, 8191, 8193, 8300}) {
      for (std::size_t shift = 0; shift <= 16; ++shift) {
        const std::vector inputs = {ByteView(source).subspan(5, size),
                                    ByteView(source).subspan(16, size),
                                    ByteView(source).subspan(3 * shift, size)};
        Bytes expected(size + 64, 0xee);
        Bytes out = expected;
        for (std::size_t i = 0; i < size; ++i) {
          expected[shift + i] = inputs[1][i] ^ gf_multiply(0x53, inputs[2][i]);
        }
        transform->apply(inputs, std::array{MutableByteView(out).subspan(shift, size)});
        ASSERT_EQ(out, expected) << size << " bytes at " << shift;
      }
    }
  }
}

// More patterns of loss than the cache of tables holds, so that it is emptied while in use.
TEST(Transform, ThreadsShareTheTablesSafely) {
  const Coding coding = coding_of(SchemeKind::kShamir, 12, 3, 2);
  const Bytes plain = seeded_bytes(row_capacity(coding));
  const std::vector<ShareSet> patterns = subsets_of_size(17, 14);
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([&, engine = kEngines.at(i % 2)] {
      const CodedRow row(coding, plain, {.engine = engine});
      for (const ShareSet shares : patterns) wrong += row.read(shares) == plain ? 0 : 1;
    });
  }
  threads.clear();
  EXPECT_EQ(wrong, 0);
}

}  // namespace
}  // namespace strewfs
