// Dedup and compression: what is stored, beyond the model's check of what is read.
#include <gtest/gtest.h>

#include <algorithm>

#include "pack/chunker.h"
#include "tests/unit/fs/rig.h"

namespace strewfs {
namespace {

constexpr std::size_t kChunkBytes = 8 * kKiB;

Bytes noise(std::size_t size_bytes) {
  Bytes bytes(size_bytes);
  make_stream_random(Key())->fill(bytes);
  return bytes;
}

std::vector<std::size_t> chunk_sizes(const Key& key, ByteView bytes) {
  const Chunker chunker(key, kChunkBytes);
  std::vector<std::size_t> sizes;
  while (const std::optional<std::size_t> size = chunker.first_chunk(bytes)) {
    sizes.push_back(*size);
    bytes = bytes.subspan(*size);
  }
  return sizes;
}

TEST(Chunker, KeepsItsLimitsAndItsMean) {
  const std::vector<std::size_t> sizes = chunk_sizes(Key().derive("a"), noise(16 * kMiB));
  EXPECT_GT(std::ranges::min(sizes), kChunkBytes / 4);
  EXPECT_EQ(std::ranges::max(sizes), kChunkBytes * 2);
  EXPECT_NEAR(static_cast<double>(sizes.size()), 2048, 100);
}

TEST(Chunker, CutsElsewhereUnderAnotherKey) {
  const Bytes bytes = noise(kMiB);
  EXPECT_NE(chunk_sizes(Key().derive("a"), bytes), chunk_sizes(Key().derive("b"), bytes));
}

class PackingTest : public testing::Test {
 protected:
  void mount(const PolicySet& policies) {
    rig_ = std::make_unique<Rig>(storage_, Rig::Options{policies});
  }

  static Policy packing(std::uint32_t chunk_size, bool compression) {
    Policy policy = aes_policy();
    policy.chunk_size = chunk_size;
    policy.compression = compression;
    return policy;
  }

  InodeId make(const std::string& name) {
    return InodeId{rig_->vfs().names().make({InodeId::kRoot, name}, {.mode = S_IFREG}).st_ino};
  }

  // Writes the same bytes to all the files by turns. Returns how much more is stored then.
  std::uint64_t write(const std::vector<InodeId>& files, ByteView bytes, std::size_t step) {
    const std::uint64_t before = rig_->vfs().totals().stripe_bytes;
    for (std::size_t at = 0; at < bytes.size(); at += step) {
      for (const InodeId file : files) {
        rig_->vfs().contents().write(file, at,
                                     bytes.subspan(at, std::min(step, bytes.size() - at)));
      }
    }
    rig_->commit();
    for (const InodeId file : files) {
      Bytes read(bytes.size());
      rig_->vfs().reader().read(file, 0, read);
      EXPECT_TRUE(std::ranges::equal(read, bytes));
    }
    return rig_->vfs().totals().stripe_bytes - before;
  }

  Storage storage_;
  std::unique_ptr<Rig> rig_;
};

TEST_F(PackingTest, TheSizesOfWritesDoNotChangeTheChunks) {
  mount(only(packing(kChunkBytes, false)));
  const Bytes bytes = noise(5 * kMiB + 123);
  EXPECT_EQ(write({make("first")}, bytes, kMiB), bytes.size());
  for (const std::size_t step : {511UL, 10240UL, 3 * kMiB}) {
    EXPECT_EQ(write({make(std::to_string(step))}, bytes, step), 0) << step;
  }
  EXPECT_EQ(write({make("a"), make("b"), make("c")}, bytes, 70'000), 0);
}

TEST_F(PackingTest, ChunksOfAStripeThatWasNeverStoredAreForgotten) {
  mount(only(packing(kChunkBytes, false)));
  const Bytes bytes = noise(3 * kMiB);
  const InodeId file = make("file");
  for (std::size_t at = 0; at < bytes.size(); at += kMiB) {
    rig_->vfs().contents().write(file, at, ByteView(bytes).subspan(at, kMiB));
  }
  rig_->vfs().attributes().set(file, {.size_bytes = 0});
  rig_->commit();
  EXPECT_EQ(rig_->vfs().totals().stripe_bytes, 0);
  EXPECT_EQ(write({file}, bytes, kMiB), bytes.size());
}

TEST_F(PackingTest, NoChunkIsSharedAcrossPoliciesOrCodings) {
  const Bytes bytes = noise(kMiB);
  Policy policy = packing(kChunkBytes, false);
  const auto added_under = [&](const Policy& used, const std::string& name) {
    mount(only(used));
    return write({make(name)}, bytes, kMiB);
  };
  EXPECT_EQ(added_under(policy, "first"), bytes.size());
  EXPECT_EQ(added_under(policy, "same"), 0);
  policy.name = "other";
  EXPECT_EQ(added_under(policy, "renamed"), bytes.size());
  policy.coding.data = 1;
  EXPECT_EQ(added_under(policy, "recoded"), bytes.size());
}

TEST_F(PackingTest, OnlyWhatShrinksIsCompressedAndEachBlockByItself) {
  mount(only(packing(0, true)));
  Bytes bytes = noise(4 * kMiB);
  EXPECT_EQ(write({make("noise")}, bytes, kMiB), bytes.size());
  for (std::uint8_t& byte : bytes) byte &= 3;
  const InodeId text = make("text");
  EXPECT_LT(write({text}, bytes, 10'000), bytes.size() / 2);

  mount(only(packing(0, true)));
  storage_.take_gets();
  Bytes page(4 * kKiB);
  rig_->vfs().reader().read(text, kMiB, page);
  std::uint64_t fetched_bytes = 0;
  for (const auto& get : storage_.take_gets()) fetched_bytes += get.range.size;
  EXPECT_LT(fetched_bytes, 64 * kKiB);
}

}  // namespace
}  // namespace strewfs
