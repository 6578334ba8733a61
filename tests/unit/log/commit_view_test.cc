#include "log/commit_view.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <random>

#include "base/log.h"
#include "base/wire.h"
#include "log/blocks.h"
#include "log/log_upkeep.h"
#include "meta/catalog.h"
#include "tests/unit/backends/fixtures.h"
#include "tests/unit/support/fake_backend.h"
#include "tests/unit/support/fake_clock.h"
#include "volume/create.h"
#include "volume/volume.h"

namespace strewfs {
namespace {

Changes as_changes(const std::vector<Record>& records) {
  Changes changes;
  for (const Record& record : records) changes[record.key] = record.value;
  return changes;
}

std::vector<std::string> names_of(const std::vector<Entry>& entries) {
  std::vector<std::string> names;
  for (const Entry& entry : entries) names.push_back(entry.name);
  return names;
}

std::string attribute_key(std::uint64_t number) {
  return make_key(Table::kXattr, number, "user.a");
}

// A log on three backends in memory, and a live catalog that has the same records.
class ViewOfCommit : public testing::Test {
 protected:
  void SetUp() override {
    log::set_level(log::Level::kOff);
    for (int i = 0; i < 3; ++i) {
      backends.push_back(std::make_shared<FakeBackend>(clock));
      members.push_back(std::make_shared<Member>(fmt::format("b{}", i), backends.back(),
                                                 std::chrono::seconds(30), runtime));
    }
    const Record first{make_key(Table::kSetting, "first"), "record"};
    live.load(first);
    create_volume(members, runtime,
                  {.protection = {.secrecy = 1},
                   .largest_parity = 1,
                   .make_records = [&](const Membership&) { return as_changes({first}); }});
    volume.emplace(members, runtime, UnlockRequest());
    volume->set_membership(find_head(replicas()).commit.membership);
    writer.emplace(replicas(), Claimant());
    writer->begin({}, false);
  }

  Replicas& replicas() { return volume->replicas(); }

  void publish(const Changes& changes) {
    writer->publish(changes);
    for (const auto& [key, value] : changes) live.load({key, value});
  }

  // `count` changes of 4 KiB among 1,000 keys, of which a third are deletions.
  void publish_random(int count) {
    Changes changes;
    for (int i = 0; i < count; ++i) {
      auto& value = changes[attribute_key(random() % 1000)];
      if (random() % 3 != 0) value = seeded_bytes(4 * kKiB, random());
    }
    publish(changes);
  }

  std::shared_ptr<CommitView> view_of(const Commit& commit, std::uint64_t cache_bytes = 16 * kMiB) {
    return std::make_shared<CommitView>(std::make_shared<PartCache>(replicas(), cache_bytes),
                                        commit, 0);
  }

  void expect_as_live(const CatalogView& view, int probes = 100) {
    EXPECT_TRUE(as_changes(view.scan("", "", CatalogView::kAll)) ==
                as_changes(live.scan("", "", CatalogView::kAll)));
    for (int i = 0; i < probes; ++i) {
      const std::uint64_t number = random() % 1010;
      const std::string from = attribute_key(number);
      const std::string to = attribute_key(number + random() % 100);
      const std::size_t limit = random() % 100;
      ASSERT_TRUE(view.get(from) == live.get(from)) << number;
      ASSERT_TRUE(as_changes(view.scan_range(from, to, limit)) ==
                  as_changes(live.scan_range(from, to, limit)));
      ASSERT_TRUE(as_changes({view.last(from, to).value_or(Record())}) ==
                  as_changes({live.last(from, to).value_or(Record())}));
    }
  }

  std::uint64_t gets() {
    std::uint64_t count = 0;
    for (const auto& member : members) count += member->report().gets;
    return count;
  }

  std::uint64_t bytes_read() {
    std::uint64_t count = 0;
    for (const auto& member : members) count += member->report().bytes_read;
    return count;
  }

  void lose(const ObjectName& name) {
    for (const auto& backend : backends) backend->tamper([&](auto& all) { all.erase(name); });
  }

  FakeClock clock;
  Runtime runtime{clock, kernel_random(), /*threaded=*/false};
  std::vector<std::shared_ptr<FakeBackend>> backends;
  Members members;
  std::optional<Volume> volume;
  std::optional<LogWriter> writer;
  Catalog live{"", kernel_random().draw_key(), 16 * kMiB};
  std::mt19937 random{1};
};

TEST_F(ViewOfCommit, AnswersAsTheLiveCatalogDoes) {
  for (const int count : {2000, 5, 400, 30, 200, 1}) publish_random(count);
  expect_as_live(*view_of(writer->head()));
  expect_as_live(*view_of(writer->head(), /*cache_bytes=*/0), 10);
}

TEST_F(ViewOfCommit, FetchesOneBlockForAKeyAndKeepsOnlyAsManyAsFit) {
  publish_random(3000);
  merge(*writer, replicas(), writer->head().runs);
  ASSERT_GT(writer->head().runs.front().part_count, 2U);
  const std::string key = live.scan("", attribute_key(500), 1).front().key;
  const auto view = view_of(writer->head(), 3 * kRunGroupBytes);
  const std::uint64_t before = gets();
  const std::uint64_t bytes_before = bytes_read();
  view->get(key);
  view->get(key);
  EXPECT_EQ(gets() - before, 3U);  // the root, a group and a block
  EXPECT_LT(bytes_read() - bytes_before, kRunBlockBytes + 8 * kKiB);

  view->scan("", "", CatalogView::kAll);
  const std::uint64_t after_scan = gets();
  view->get(key);
  EXPECT_EQ(gets() - after_scan, 2U);
}

TEST_F(ViewOfCommit, ReadsAheadOfAScanAndOfLookupsInKeyOrder) {
  publish_random(3000);
  merge(*writer, replicas(), writer->head().runs);
  const std::uint64_t blocks = writer->head().runs.front().record_bytes / kRunBlockBytes;
  std::uint64_t before = gets();
  view_of(writer->head())->scan("", "", CatalogView::kAll);
  EXPECT_LT(gets() - before, blocks / 6);

  before = gets();
  const auto view = view_of(writer->head());
  for (std::uint64_t number = 0; number < 1000; ++number) view->get(attribute_key(number));
  EXPECT_LT(gets() - before, blocks / 6);
}

TEST_F(ViewOfCommit, ReadsARunThatWasStoredWithoutItsRoot) {
  publish_random(2000);
  publish_random(100);
  Commit commit = writer->head();
  for (strewfs::Run& run : commit.runs) {
    run.root = {};
    run.salt.clear();
  }
  EXPECT_TRUE(commit.runs == writer->head().runs);
  expect_as_live(*view_of(commit));
}

TEST_F(ViewOfCommit, ReadsARunThatHasNoIndex) {
  publish_random(2000);
  const std::vector<Record> records = live.scan("", "", CatalogView::kAll);
  strewfs::Run run = writer->name_run(0);
  run.part_count = 7;
  std::vector<std::string> digests;
  for (std::uint32_t i = 1; i <= run.part_count; ++i) {
    const bool is_last = i == run.part_count;
    Segment part{.part_digests = is_last ? digests : std::vector<std::string>()};
    const std::size_t end = i * records.size() / run.part_count;
    for (std::size_t next = (i - 1) * records.size() / run.part_count; next < end; ++next) {
      append_record(part.records, records[next].key, records[next].value);
    }
    const ObjectName name = run.part_name(is_last ? 0 : i);
    const SealedObject object = replicas().seal(name, pack_segment(part));
    replicas().put(name, object);
    digests.push_back(replicas().signer().digest_of(name, *object));
  }
  run.digest = digests.back();
  expect_as_live(*view_of({.runs = {run}}));
}

TEST_F(ViewOfCommit, TurnsToAnotherBackendForABlockThatIsDamagedOrCutOff) {
  publish_random(2000);
  const strewfs::Run run = writer->head().runs.back();
  for (std::uint32_t part = 0; part < run.part_count; ++part) {
    backends[part % 3]->tamper([&](auto& all) { all.at(run.part_name(part)).resize(100 * kKiB); });
    backends[(part + 1) % 3]->tamper([&](auto& all) {
      std::string& object = all.at(run.part_name(part));
      for (std::size_t i = 0; i < object.size(); i += 20 * kKiB) object[i] ^= 1;
    });
  }
  expect_as_live(*view_of(writer->head()));
}

TEST_F(ViewOfCommit, GoesOnFromTheCheckpointBeforeAndElseFails) {
  for (const int count : {2000, 300}) publish_random(count);
  merge(*writer, replicas(), writer->head().runs);
  publish_random(20);
  const Commit head = writer->head();
  lose(head.runs.front().part_name(2));
  expect_as_live(*view_of(head));
  lose(head.fallback.back().part_name(0));
  EXPECT_EQ(fault_of([&] { view_of(head)->scan("", "", CatalogView::kAll); }), Fault::kCorrupt);
}

TEST_F(ViewOfCommit, ListsALargeDirectoryByPositionAndFindsNames) {
  Changes changes;
  for (std::uint64_t i = 3; i < 3500; ++i) {
    const Entry entry{InodeId::kRoot, std::to_string(random()), InodeId{i}, i, S_IFREG};
    changes[make_key(Table::kEntry, entry.parent, entry.name)] = to_wire(entry);
  }
  publish(changes);
  const auto view = view_of(writer->head());
  EXPECT_EQ(view->path_of(InodeId{77}), live.path_of(InodeId{77}));
  EXPECT_EQ(view->path_of(InodeId{9999}), std::nullopt);
  for (std::uint64_t position = 0; position < 3700; position += 300) {
    ASSERT_EQ(names_of(view->entries(InodeId::kRoot, position, 700)),
              names_of(live.entries(InodeId::kRoot, position, 700)));
  }
}

TEST_F(ViewOfCommit, ASnapshotHasItsOwnTreeAndTheLaterSettings) {
  publish_random(50);
  const auto tree = view_of(writer->head());
  const Record later{make_key(Table::kSetting, "first"), "later"};
  live.load(later);
  writer->publish(as_changes({later, {attribute_key(5), "not in the snapshot"}}));
  expect_as_live(SnapshotView(view_of(writer->head()), tree));
}

}  // namespace
}  // namespace strewfs
