#include <gtest/gtest.h>

#include <bit>

#include <set>

#include "base/log.h"
#include "base/wire.h"
#include "log/columns.h"
#include "log/log_upkeep.h"
#include "log/runs.h"
#include "log/segment.h"
#include "pool/numbered_names.h"
#include "tests/unit/backends/fixtures.h"
#include "tests/unit/support/fake_backend.h"
#include "tests/unit/support/fake_clock.h"
#include "volume/create.h"
#include "volume/volume.h"

namespace strewfs {
namespace {

// A keyless volume on three backends in memory, and its writer.
class Log : public testing::Test {
 protected:
  void SetUp() override {
    log::set_level(log::Level::kOff);
    for (int i = 0; i < 3; ++i) backends.push_back(std::make_shared<FakeBackend>(clock));
    connect();
    const auto records = [](const Membership&) { return Changes{{"first", "record"}}; };
    create_volume(members, runtime,
                  {.protection = {.secrecy = 1}, .largest_parity = 1, .make_records = records});
    expected["first"] = "record";
    volume.emplace(members, runtime, UnlockRequest());
    volume->set_membership(find_head(replicas()).commit.membership);
    writer.emplace(replicas(), Claimant());
    writer->begin({}, false);
  }

  void connect() {
    members.assign({});
    for (const auto& backend : backends) {
      members.push_back(std::make_shared<Member>(fmt::format("b{}", members.size()), backend,
                                                 std::chrono::seconds(30), runtime));
    }
  }

  Replicas& replicas() { return volume->replicas(); }

  void publish(const Changes& changes) {
    writer->publish(changes);
    overlay(expected, changes);
    std::erase_if(expected, [](const auto& change) { return !change.second; });
  }

  Changes stored() {
    Changes found;
    read_catalog(replicas(), find_head(replicas()).commit,
                 [&](const Record& record) { found[record.key] = record.value; });
    return found;
  }

  void tamper_with_all(const std::function<void(FakeBackend::Objects&)>& change) {
    for (const auto& backend : backends) backend->tamper(change);
  }

  FakeClock clock;
  Runtime runtime{clock, kernel_random(), /*threaded=*/false};
  std::vector<std::shared_ptr<FakeBackend>> backends;
  Members members;
  std::optional<Volume> volume;
  std::optional<LogWriter> writer;
  Changes expected;
};

TEST_F(Log, ALargeCommitIsStoredInPartsAndReadsBack) {
  Changes large;
  for (int i = 0; i < 60; ++i) large[fmt::format("key {}", i)] = seeded_bytes(100 * kKiB, i);
  publish(large);
  EXPECT_GT(writer->head().runs.back().part_count, 4U);
  publish({{"key 7", std::nullopt}, {"key 8", "newer"}});
  EXPECT_TRUE(stored() == expected);
}

TEST_F(Log, PartsAreLargeAndPaddedAndShowNoBlock) {
  Changes large;
  for (int i = 0; i < 3000; ++i) large[fmt::format("key {}", i)] = seeded_bytes(kKiB, i);
  publish(large);
  const strewfs::Run run = writer->head().runs.back();
  ASSERT_EQ(run.part_count, 3U);
  for (std::uint32_t part = 0; part < run.part_count; ++part) {
    const std::string object = backends[0]->objects().at(run.part_name(part));
    EXPECT_EQ(object.size() % (std::bit_floor(object.size()) / 8), 0U);
    EXPECT_EQ(object.rfind("strewkey"), 0U);
    EXPECT_TRUE(part == 0 || object.size() > kPartBytes);
  }
}

TEST_F(Log, ACommitHoldsAPartsWorthOfRecordsItself) {
  Changes changes;
  for (int i = 0; i < 1000; ++i) changes[fmt::format("key {}", i)] = seeded_bytes(1000, i);
  publish(changes);
  const strewfs::Run run = writer->head().runs.back();
  EXPECT_TRUE(run.is_commit);
  EXPECT_EQ(to_wire(find_head(replicas()).commit.runs.back()), to_wire(run));
  EXPECT_TRUE(stored() == expected);
}

TEST_F(Log, MergingAndTrimmingKeepPutsAndDeletions) {
  std::mt19937 random(1);
  for (int i = 0; i < 400; ++i) {
    const auto key = [&] { return fmt::format("key {}", random() % 200); };
    publish({{key(), seeded_bytes(random() % 3000, i)}, {key(), std::nullopt}});
    if (const auto runs = runs_to_merge(writer->head()); !runs.empty()) {
      merge(*writer, replicas(), runs);
      trim(*writer, replicas());
      ASSERT_TRUE(stored() == expected) << i;
    }
    ASSERT_LT(writer->head().runs.size(), 32U);
  }
}

TEST_F(Log, TheCheckpointBeforeStandsInForOneThatIsLostEverywhere) {
  publish({{"second", "record"}});
  merge(*writer, replicas(), writer->head().runs);
  publish({{"first", std::nullopt}});
  trim(*writer, replicas());
  const ObjectName checkpoint = writer->head().runs.front().part_name(0);
  tamper_with_all([&](auto& objects) { ASSERT_EQ(objects.erase(checkpoint), 1U); });
  EXPECT_EQ(stored(), expected);
}

TEST_F(Log, TheNewestCommitWinsThoughOneBackendAloneHasIt) {
  publish({{"second", "record"}});
  for (const int i : {0, 1}) {
    backends[i]->tamper([&](auto& objects) { objects.erase(writer->head().id.name()); });
  }
  const Head head = find_head(replicas());
  EXPECT_EQ(head.commit.id, writer->head().id);
  EXPECT_FALSE(head.has_quorum);
}

TEST_F(Log, ACommitUnderAnotherNameIsNoCommit) {
  publish({{"second", "record"}});
  const CommitId id = writer->head().id;
  tamper_with_all([&](auto& objects) {
    objects[CommitId{id.epoch, id.sequence + 1}.name()] = objects.at(id.name());
  });
  EXPECT_EQ(find_head(replicas()).commit.id, id);
}

TEST_F(Log, NothingIsCommittedWithoutAQuorum) {
  for (const int i : {0, 1}) backends[i]->fail_with(Fault::kUnavailable);
  EXPECT_EQ(fault_of([&] { publish({{"second", "record"}}); }), Fault::kUnavailable);
}

TEST_F(Log, AMemberLeavesOnlyOnceAQuorumOfTheOthersHoldsEveryRun) {
  backends[2]->set_remains(FakeBackend::Remains::kTorn);
  backends[2]->set_hook([](const FakeBackend::Request& request, Call&) {
    if (request.verb == FakeBackend::Verb::kPut && request.name.starts_with(kRunFolder))
      fail(Fault::kFull, "full");
  });
  publish({{"second", "record"}});
  merge(*writer, replicas(), writer->head().runs);
  Membership membership = writer->head().membership;
  membership.members.erase(membership.members.begin());
  EXPECT_EQ(fault_of([&] { writer->publish(membership); }), Fault::kUnavailable);
  publish({{"third", "record"}});
  EXPECT_EQ(writer->head().membership.members.size(), 3U);

  backends[2]->set_hook({});
  writer->publish(membership);
  for (const int i : {0, 1}) backends[i]->tamper([](auto& objects) { objects.clear(); });
  Changes found;
  read_runs(replicas(), writer->head().runs,
            [&](const Record& record) { found[record.key] = record.value; });
  EXPECT_EQ(found, expected);
}

TEST_F(Log, AMergeIsDroppedIfAMemberLeftWhileItWasStored) {
  publish({{"second", "record"}});
  const Commit head = writer->head();
  const auto merged = writer->name_run(head.id.sequence);
  Membership membership = head.membership;
  membership.members.pop_back();
  writer->publish(membership);
  writer->publish_merge(head.runs, merged);
  EXPECT_TRUE(writer->head().runs == head.runs);
}

TEST_F(Log, AnyTwoBackendsGiveTheKeyAndOneDoesNot) {
  const VolumeId id = volume->keys().id;
  for (std::size_t odd = 0; odd < backends.size(); ++odd) {
    for (const bool alone : {false, true}) {
      for (std::size_t i = 0; i < backends.size(); ++i) {
        const bool is_away = (i == odd) != alone;
        backends[i]->fail_with(is_away ? std::optional(Fault::kUnavailable) : std::nullopt);
      }
      const auto fault = fault_of([&] { EXPECT_EQ(Volume(members, runtime, {}).keys().id, id); });
      EXPECT_EQ(fault, alone ? std::optional(Fault::kUnavailable) : std::nullopt);
    }
  }
}

TEST_F(Log, AVolumeIsNeverMadeOverAnother) {
  const FakeBackend::Objects before = backends[0]->objects();
  EXPECT_EQ(fault_of([&] { create_volume(members, runtime, {}); }), Fault::kFailed);
  EXPECT_TRUE(backends[0]->objects() == before);
}

TEST(Commit, KnowsItsAncestorsFromTailsThatWereDropped) {
  const Commit commit{.id = {Epoch{9}, 30}, .lineage = {{Epoch{4}, 10}, {Epoch{9}, 21}}};
  EXPECT_EQ(commit.descends_from({Epoch{9}, 30}), true);
  EXPECT_EQ(commit.descends_from({Epoch{4}, 20}), true);
  EXPECT_EQ(commit.descends_from({Epoch{4}, 21}), false);
  EXPECT_EQ(commit.descends_from({Epoch{6}, 21}), false);
  EXPECT_EQ(commit.descends_from({Epoch{9}, 31}), false);
  EXPECT_EQ(commit.descends_from({Epoch{3}, 5}), std::nullopt);
}

TEST(Commit, DoesNotAccountForWhatIsOlderThanItsLineage) {
  const Commit commit{
      .id = {Epoch{9}, 30}, .lineage = {{Epoch{9}, 21}}, .absorbed = {{Epoch{2}, 7}}};
  EXPECT_EQ(commit.accounts_for({Epoch{3}, 5}), Truth::kUnknown);
  EXPECT_EQ(commit.accounts_for({Epoch{2}, 7}), Truth::kYes);
  EXPECT_EQ(commit.accounts_for({Epoch{9}, 31}), Truth::kNo);
}

TEST(Segment, SmallCommitsAllHaveOneSize) {
  std::set<std::size_t> sizes;
  for (const std::size_t size : {0, 10, 1000, 3500}) {
    Segment segment;
    append_record(segment.records, "key", seeded_bytes(size));
    sizes.insert(pack_segment(segment).size());
    EXPECT_EQ(unpack_segment(pack_segment(segment)).records, segment.records);
  }
  EXPECT_EQ(sizes.size(), 1U);
}

TEST(Columns, GiveBackValuesThatOnlyLookLikeNumbers) {
  const std::string largest = to_wire(std::uint64_t{UINT64_MAX});
  std::vector<std::optional<std::string>> values = {
      std::nullopt,
      "",
      largest + largest,
      std::string(2, '\0'),
      to_wire(std::uint64_t{1} << 63),
      std::string("\x80\0", 2),         // 0, in more bytes than it needs
      "\x01\x80",                       // cut short
      std::string(9, '\xff') + "\x02",  // over 64 bits
      std::string(11, '\xff') + "\x01"};
  for (std::size_t size = 1; size < 80; ++size) {
    values.emplace_back(std::string(size, 'a'));
    values.emplace_back(seeded_bytes(size));
  }
  std::string records;
  for (std::size_t i = 0; i < values.size(); ++i) {
    append_record(records, seeded_bytes(i % 5), values[i]);
  }
  EXPECT_EQ(from_columns(to_columns(records)), records);
}

TEST(Columns, ThatWouldUnfoldPastTheLimitAreRefused) {
  std::vector<std::string> columns = {to_wire(0U, std::string(kMiB, 'k')), to_wire(0U), ""};
  for (std::size_t size = 0; size < kMaxSegmentBytes; size += kMiB) {
    columns[0] += to_wire(std::uint64_t{kMiB}, std::string());
    columns[1] += to_wire(0U);
  }
  EXPECT_THROW(from_columns(columns), Error);
}

}  // namespace
}  // namespace strewfs
