#include "meta/catalog.h"
#include "base/wire.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <numeric>
#include <random>

#include "base/file.h"
#include "crypto/random.h"
#include "meta/repeats.h"
#include "tests/unit/backends/fixtures.h"

namespace strewfs {
namespace {

constexpr std::string_view kSecretName = "a name that nobody may read";

class CatalogFile : public testing::Test {
 protected:
  // With so little memory, pages reach the file long before it is closed.
  Catalog open() const { return {path, key, 16 * kKiB}; }

  static void fill(Catalog& catalog) {
    const InodeId root = catalog.add_inode({.mode = S_IFDIR, .links = 2});
    for (int i = 0; i < 300; ++i) {
      const InodeId file = catalog.add_inode({.mode = S_IFREG, .links = 1});
      catalog.put_entry(
          {root, fmt::format("{} {}", kSecretName, i), file, catalog.next_position(), S_IFREG});
    }
    catalog.take_changes();
  }

  void fill_and_close() const {
    Catalog catalog = open();
    fill(catalog);
    checkpoint(catalog, "here");
  }

  void checkpoint(Catalog& catalog, const std::string& position) const {
    catalog.begin_checkpoint(position).store(local_disk(), path, false);
    catalog.end_checkpoint();
  }

  bool starts_empty() const {
    Catalog catalog = open();
    return catalog.position().empty() && catalog.scan("", "", Catalog::kAll).empty();
  }

  ScratchDirectory scratch;
  std::string path = scratch / "catalog";
  Key key = kernel_random().draw_key();
};

TEST_F(CatalogFile, IsAsAtItsLastCheckpointWhateverWasWrittenSince) {
  fill_and_close();
  for (int crashes = 0; crashes < 2; ++crashes) {
    Catalog catalog = open();
    EXPECT_EQ(catalog.position(), "here");
    EXPECT_EQ(catalog.entries(InodeId::kRoot, 0, Catalog::kAll).size(), 300U);
    catalog.clear();
    fill(catalog);
    catalog.begin_checkpoint("never stored");
    fill(catalog);
  }
  EXPECT_EQ(open().counters().inodes, 301U);
}

TEST_F(CatalogFile, UsesTheRoomOfOldCheckpointsAgain) {
  fill_and_close();
  const std::uintmax_t first_size = std::filesystem::file_size(path);
  Catalog catalog = open();
  for (int round = 0; round < 10; ++round) {
    catalog.clear();
    fill(catalog);
    checkpoint(catalog, "again");
  }
  EXPECT_LE(std::filesystem::file_size(path), 2 * first_size);
}

TEST_F(CatalogFile, DrawsNoPositionThatItHasLoaded) {
  Catalog catalog = open();
  catalog.use_numbers({100, 100}, 1000);
  const Entry entry{InodeId::kRoot, "late", InodeId{7}, 105, S_IFREG};
  catalog.load({make_key(Table::kEntry, entry.parent, entry.name), to_wire(entry)});
  EXPECT_EQ(catalog.next_position(), 106);
}

TEST_F(CatalogFile, ShowsNoName) {
  fill_and_close();
  const std::string bytes = read_file(path, kGiB);
  EXPECT_GT(bytes.size(), 300 * kSecretName.size());
  EXPECT_EQ(bytes.find(kSecretName), std::string::npos);
}

TEST_F(CatalogFile, StartsEmptyUnderAnotherKey) {
  fill_and_close();
  key = kernel_random().draw_key();
  EXPECT_TRUE(starts_empty());
}

TEST_F(CatalogFile, StartsEmptyIfAnyPartIsChangedOrCut) {
  fill_and_close();
  for (const std::string& file : {PageFile::seals_path(path), path}) {
    const std::string pages = read_file(path, kGiB);
    const std::string whole = read_file(file, kGiB);
    const auto starts_empty_with = [&](ByteView bytes) {
      replace_file(file, bytes);
      const bool is_empty = starts_empty();
      replace_file(path, as_bytes(pages));
      replace_file(file, as_bytes(whole));
      return is_empty;
    };
    ASSERT_FALSE(starts_empty_with(as_bytes(whole)));
    for (std::size_t from_end = 1; from_end < whole.size(); from_end = from_end * 2 + 1) {
      std::string changed = whole;
      changed[whole.size() - from_end] ^= 1;
      EXPECT_TRUE(starts_empty_with(as_bytes(changed))) << from_end;
      EXPECT_TRUE(starts_empty_with(as_bytes(whole).first(whole.size() - from_end))) << from_end;
    }
  }
}

TEST_F(CatalogFile, GivesUpNoChangesOnceItWasDamagedInUse) {
  Catalog catalog = open();
  fill(catalog);
  catalog.put_setting("half", "an operation");
  std::filesystem::resize_file(path, 0);
  EXPECT_THROW(catalog.scan("", "", Catalog::kAll), Error);
  EXPECT_THROW(catalog.take_changes(), Error);
}

TEST(Catalog, ExtentsMapEachByteWhereItWasLastPutAndTheChangesRebuildThem) {
  constexpr std::uint64_t kFileBytes = 400;
  constexpr std::uint64_t kHole = UINT64_MAX;
  const Key key = kernel_random().draw_key();
  Catalog catalog("", key, kMiB);
  Catalog follower("", key, kMiB);
  const InodeId file = catalog.add_inode({.mode = S_IFREG, .links = 1});
  const auto places_in = [&](Catalog& source) {
    std::vector<std::uint64_t> places(kFileBytes, kHole);
    for (const Extent& extent : source.extents(file, {0, kFileBytes})) {
      std::iota(&places[extent.offset], &places[extent.offset] + extent.size, extent.stripe_offset);
    }
    return places;
  };

  std::mt19937_64 random(1);
  std::vector<std::uint64_t> expected(kFileBytes, kHole);
  for (int step = 0; step < 500; ++step) {
    const Range range{random() % 300, 1 + random() % 100};
    const std::span bytes = std::span(expected).subspan(range.offset, range.size);
    const std::uint64_t mapped = range.size - std::count(bytes.begin(), bytes.end(), kHole);
    if (random() % 3 == 0) {
      ASSERT_EQ(catalog.unmap(file, range), mapped);
      std::fill(bytes.begin(), bytes.end(), kHole);
    } else {
      const std::uint64_t place = range.offset + random() % 2 * 1000;  // often joins a neighbour
      ASSERT_EQ(catalog.map({file, range.offset, range.size, StripeNumber{1}, place}), mapped);
      std::iota(bytes.begin(), bytes.end(), place);
    }
    ASSERT_EQ(places_in(catalog), expected);
    if (step % 7 != 0) continue;
    for (const auto& [name, value] : catalog.take_changes()) follower.load({name, value});
    ASSERT_EQ(places_in(follower), expected);
    ASSERT_EQ(follower.counters().mapped_bytes,
              kFileBytes - std::count(expected.begin(), expected.end(), kHole));
  }
}

TEST_F(CatalogFile, KeepsWithEachChangeTheValueThatItReplaced) {
  Catalog catalog = open();
  std::mt19937_64 chance(1);
  std::vector<InodeId> files;
  for (int round = 0; round < 50; ++round) {
    Changes committed;
    catalog.for_each("", [&](const Record& record) { committed[record.key] = record.value; });
    files.push_back(catalog.add_inode({.mode = S_IFREG, .links = 1}));
    for (int step = 0; step < 20; ++step) {
      const InodeId file = files[chance() % files.size()];
      const Range range{chance() % 200, 1 + (chance() % 20)};
      if (step % 4 == 0) {
        catalog.unmap(file, range);
      } else {
        catalog.map({file, range.offset, range.size, StripeNumber{chance() % 2}, range.offset});
      }
    }
    if (round % 2 == 1) {
      ASSERT_TRUE(catalog.erase_inode(files.front(), Catalog::kAll, Catalog::kAll));
      files.erase(files.begin());
    }
    for (const auto& [changed, change] : catalog.branch().open().records()) {
      ASSERT_EQ(change.before, committed[changed]);
      ASSERT_EQ(change.after, catalog.get(changed));
    }
    catalog.take_changes();
  }
}

TEST_F(CatalogFile, AnswersEveryKeyWithItsLastValueHoweverLarge) {
  Catalog catalog = open();
  std::mt19937_64 chance(1);
  Changes model;
  for (int step = 0; step < 20'000; ++step) {
    const std::string setting = make_key(Table::kSetting, std::to_string(chance() % 1500));
    ASSERT_EQ(catalog.get(setting), model[setting]);
    const std::string value(chance() % 700, static_cast<char>(step));
    model[setting] = chance() % 4 == 0 ? std::nullopt : std::optional(value);
    catalog.load({setting, model[setting]});
  }
  catalog.clear();
  for (const auto& [setting, value] : model) ASSERT_EQ(catalog.get(setting), std::nullopt);
}

TEST(Repeats, AreStoredOnceAndComeBack) {
  const std::string word = seeded_bytes(9);
  EXPECT_LT(fold_repeats(seeded_bytes(20, 2) + word + word + word).size(), 40U);
  std::mt19937 random(1);
  for (std::size_t size = 0; size < 1100; ++size) {
    for (const unsigned letters : {1, 2, 5, 256}) {
      std::string value(size, '\0');
      for (char& letter : value) letter = static_cast<char>(random() % letters);
      ASSERT_EQ(unfold_repeats(fold_repeats(value)), value);
    }
  }
  EXPECT_EQ(fault_of([] { unfold_repeats("\1\1a\4\2"); }), Fault::kCorrupt);
}

}  // namespace
}  // namespace strewfs
