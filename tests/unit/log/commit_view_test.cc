#include "log/commit_view.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <random>

#include "base/log.h"
#include "base/wire.h"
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
      if (random() % 3 != 0) value = std::string(4 * kKiB, 'v') + std::to_string(random());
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

TEST_F(ViewOfCommit, FetchesOnePartForAKeyAndKeepsOnlyAsManyAsFit) {
  publish_random(3000);
  merge(*writer, replicas(), writer->head().runs);
  ASSERT_GT(writer->head().runs.front().part_count, 8U);
  const auto view = view_of(writer->head(), 3 * kPartBytes);
  const std::uint64_t before = gets();
  view->get(attribute_key(500));
  view->get(attribute_key(500));
  EXPECT_EQ(gets() - before, 2U);

  view->scan("", "", CatalogView::kAll);
  const std::uint64_t after_scan = gets();
  view->get(attribute_key(500));
  EXPECT_EQ(gets() - after_scan, 1U);
}

TEST_F(ViewOfCommit, FetchesNoPartForAKeyBetweenARunsOldAndNewInodes) {
  Changes changes{{attribute_key(1), "old"}};
  for (std::uint64_t i = 0; i < 200; ++i) {
    changes[attribute_key(1'000'000 + i)] = std::string(4 * kKiB, 'v');
  }
  publish(changes);
  const CommitView view(std::make_shared<PartCache>(replicas(), 16 * kMiB), writer->head(), kMiB);
  EXPECT_EQ(view.get(attribute_key(1)), "old");
  const auto gets = [&] {
    std::uint64_t sum = 0;
    for (const auto& member : members) sum += member->report().gets;
    return sum;
  };
  const std::uint64_t before = gets();
  EXPECT_FALSE(view.get(attribute_key(500'000)));
  EXPECT_EQ(gets(), before);
  EXPECT_EQ(as_changes(view.scan(make_key(Table::kXattr), "", CatalogView::kAll)), changes);
}

TEST_F(ViewOfCommit, ReadsARunThatHasNoIndex) {
  publish_random(2000);
  Commit commit = writer->head();
  const ObjectName name = commit.runs.back().part_name(0);
  const Segment segment = unpack_segment(replicas().get({name}).plain);
  lose(name);
  const SealedObject object = replicas().seal(
      name, pack_segment({.part_digests = segment.part_digests, .records = segment.records}));
  replicas().put(name, object);
  commit.runs.back().digest = replicas().signer().digest_of(name, *object);
  expect_as_live(*view_of(commit));
}

TEST_F(ViewOfCommit, GoesOnFromTheCheckpointBeforeAndElseFails) {
  for (const int count : {2000, 300}) publish_random(count);
  merge(*writer, replicas(), writer->head().runs);
  publish_random(20);
  const Commit head = writer->head();
  lose(head.runs.front().part_name(3));
  expect_as_live(*view_of(head));
  lose(head.fallback.back().part_name(1));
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
