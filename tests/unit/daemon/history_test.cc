// Which stripes the snapshots hold, and which points stay.

#include <gtest/gtest.h>

#include <random>

#include "jobs/history/holds.h"
#include "jobs/history/retention.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kStripes = 40;

std::set<std::uint64_t> numbers_in_set(const StripeSet& stripes) {
  std::set<std::uint64_t> numbers;
  for (std::uint64_t number = 0; number < kStripes; ++number) {
    if (stripes.contains(StripeNumber{number})) numbers.insert(number);
  }
  return numbers;
}

TEST(Holds, EachSnapshotHoldsExactlyWhatWasInUseWhateverComesAndGoes) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    std::mt19937_64 chance(seed);
    Catalog catalog("", Key(), kMiB);
    std::map<std::string, std::set<std::uint64_t>> expected;
    std::set<std::uint64_t> in_use;
    for (int step = 0; step < 60; ++step) {
      const std::string name = std::to_string(chance() % 6);
      if (chance() % 3 == 0) {
        erase_snapshot(catalog, name);
        expected.erase(name);
      } else {
        for (std::uint64_t flips = chance() % 8; flips > 0; --flips) {
          if (const std::uint64_t number = chance() % kStripes; in_use.erase(number) == 0) {
            in_use.insert(number);
          }
        }
        StripeSet stripes;
        for (const std::uint64_t number : in_use) stripes.add({StripeNumber{number}, 1});
        Holds holds(catalog);
        put_snapshot(catalog, {.name = name, .serial = holds.add(stripes)});
        holds.store(catalog);
        expected[name] = in_use;
      }
      const Holds holds(catalog);
      for (const auto& snapshot : expected) {
        const auto is_it = [&](const Snapshot& other) { return other.name == snapshot.first; };
        ASSERT_EQ(numbers_in_set(holds.stripes_of(is_it)), snapshot.second) << seed << " " << step;
      }
    }
    for (const auto& [name, stripes] : expected) erase_snapshot(catalog, name);
    Holds(catalog).store(catalog);
    EXPECT_TRUE(catalog.scan(make_key(Table::kHold), "", 1).empty());
  }
}

TEST(Retention, AllOfADayStayThenOneAnHourForAWeekAndThenOneADay) {
  constexpr std::int64_t kHour = 3600;
  constexpr std::int64_t kDay = 24 * kHour;
  std::vector<Snapshot> points;
  Timestamp now{20'000 * kDay + 60};
  for (int step = 0; step < 40 * 96; ++step) {
    now.seconds += kHour / 4;
    points.push_back(
        {.name = std::to_string(step), .time = now, .origin = Snapshot::Origin::kPoint});
    for (const std::string& name : find_expired(points, std::chrono::days(30), now)) {
      std::erase_if(points, [&](const Snapshot& point) { return point.name == name; });
    }
  }
  const auto count_between = [&](std::int64_t from_days, std::int64_t to_days) {
    return std::ranges::count_if(points, [&](const Snapshot& point) {
      const std::int64_t age = now.seconds - point.time.seconds;
      return from_days * kDay <= age && age < to_days * kDay;
    });
  };
  EXPECT_EQ(count_between(0, 1), 96);
  EXPECT_EQ(count_between(2, 7), 5 * 24);
  EXPECT_EQ(count_between(8, 30), 22);
  EXPECT_GE(count_between(30, 32), 1);  // the state of thirty days ago
  EXPECT_EQ(count_between(32, 99), 0);
}

TEST(Retention, APointOfAForkSupersedesNothingAndAgesFromItsOwnTime) {
  Catalog catalog("", Key(), kMiB);
  put_snapshot(catalog, {.name = "own", .time = {10}, .origin = Snapshot::Origin::kPoint});
  put_snapshot(catalog, {.name = "theirs",
                         .time = {20},
                         .origin = Snapshot::Origin::kForkPoint,
                         .kept_at = {Epoch{1}, 1}});
  const auto expired_after = [&](std::int64_t days) {
    return find_expired(points_of(catalog), std::chrono::days(30), {days * 24 * 3600});
  };
  EXPECT_TRUE(expired_after(29).empty());
  EXPECT_EQ(expired_after(31), std::vector<std::string>{"theirs"});
}

}  // namespace
}  // namespace strewfs
