#include "stripe/write/space_plan.h"

#include <gtest/gtest.h>

#include <bit>
#include <map>
#include <random>
#include <set>

#include "tests/unit/stripe/rig.h"

namespace strewfs {
namespace {

constexpr std::int64_t kUnitBytes = kMiB;
constexpr std::int64_t kTrialStripeBytes = 96 * kKiB;

// Tries every way to lay stripes whose shares take one unit each.
class Exhaustion {
 public:
  explicit Exhaustion(const Shapes& shapes) : shapes_(shapes) {}

  int most_data(std::vector<int> rooms) {
    std::ranges::sort(rooms);
    if (const auto known = known_.find(rooms); known != known_.end()) return known->second;
    int most = 0;
    for (unsigned lanes = 1; lanes < 1U << rooms.size(); ++lanes) {
      const std::size_t width = std::popcount(lanes);
      if (width < shapes_.least_width || width > shapes_.width) continue;
      std::vector<int> left = rooms;
      for (std::size_t lane = 0; lane < left.size(); ++lane) left[lane] -= lanes >> lane & 1;
      if (std::ranges::min(left) < 0) continue;
      most = std::max(most, shapes_.coding_at(width).data + most_data(left));
    }
    return known_[rooms] = most;
  }

 private:
  const Shapes shapes_;
  std::map<std::vector<int>, int> known_;
};

// Stores stripes as the plan chooses until one does not fit, and gives the bytes written.
std::int64_t fill_by_plan(std::vector<Bin> bins, const Shapes& shapes) {
  for (std::int64_t written_bytes = 0;; written_bytes += kTrialStripeBytes) {
    const SpacePlan::Choice choice = SpacePlan(bins, shapes).choose(kTrialStripeBytes);
    if (!choice.fits) return written_bytes;
    EXPECT_EQ(choice.coding.parity, shapes.coding.parity);
    EXPECT_EQ(choice.coding.secrecy, shapes.coding.secrecy);
    EXPECT_EQ(find_flaw(choice.coding), std::nullopt);
    std::set<std::size_t> lanes;
    for (const std::size_t index : choice.bins) {
      const std::uint64_t share_bytes = share_bytes_for(choice.coding, kTrialStripeBytes);
      bins[index].room.bytes -= share_bytes;
      bins[index].burden += share_bytes;
      EXPECT_GE(bins[index].room.bytes, 0);
      lanes.insert(bins[index].lane);
    }
    EXPECT_EQ(std::ssize(lanes), choice.coding.share_count());
    EXPECT_GE(lanes.size(), shapes.least_width);
  }
}

Shapes draw_shapes(std::mt19937& chance, int lane_count) {
  for (;;) {
    constexpr std::array kSchemes = {SchemeKind::kAes, SchemeKind::kSsms, SchemeKind::kAontRs,
                                     SchemeKind::kSecureRaid};
    const SchemeKind scheme = kSchemes.at(chance() % kSchemes.size());
    const int data = 1 + (chance() % 4);
    const Coding coding = coding_of(scheme, data, chance() % 3);
    if (find_flaw(coding) || coding.share_count() > lane_count) continue;
    return Shapes::of(coding, coding.share_count(), chance() % 4 == 0);
  }
}

// The forecast is no less than the best that a search finds, and the choices bear it out.
TEST(SpacePlan, FillsAnyBackendsAsWellAsCanBe) {
  for (unsigned seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 chance(seed);
    std::vector<int> rooms(2 + (chance() % 4));
    std::vector<Bin> bins;
    for (std::size_t lane = 0; lane < rooms.size(); ++lane) {
      rooms[lane] = chance() % 8;
      const std::int64_t second_bytes = chance() % 4 == 0 ? rooms[lane] * kUnitBytes / 3 : 0;
      bins.push_back({{(rooms[lane] * kUnitBytes) - second_bytes}, lane});
      if (second_bytes > 0) bins.push_back({{second_bytes}, lane});
    }
    const Shapes shapes = draw_shapes(chance, std::ssize(rooms));

    const double foretold_bytes = SpacePlan(bins, shapes).storable_bytes();
    EXPECT_GE(foretold_bytes + shapes.coding.cell_size,
              0.998 * kUnitBytes * Exhaustion(shapes).most_data(rooms));
    // Each backend may be left with less than a share.
    EXPECT_NEAR(fill_by_plan(bins, shapes), foretold_bytes,
                (foretold_bytes / 100) + (std::ssize(bins) * kTrialStripeBytes));
  }
}

TEST(SpacePlan, LeavesASmallBackendRoomForTheLogOfALargeVolume) {
  const auto width_with = [](std::int64_t small_bytes, std::int64_t large_bytes) {
    const std::vector<Bin> bins = {
        {{small_bytes, 2 * kGiB}, 0}, {{large_bytes}, 1}, {{large_bytes}, 2}};
    return SpacePlan(bins, Shapes::of(aes(), 3, false)).choose(8 * kMiB).bins.size();
  };
  EXPECT_EQ(width_with(300 * kMiB, 1000 * kGiB), 3);
  EXPECT_EQ(width_with(200 * kMiB, 1000 * kGiB), 2);
  EXPECT_EQ(width_with(200 * kMiB, kGiB), 3);
}

TEST(Rooms, BackendsOnOneDiskShareItAndKeepToTheirCapacities) {
  const Space disk{100 * kMiB, 94 * kMiB};
  const SpaceFigures plain{.storage = 1, .said = disk};
  SpaceFigures capped = plain;
  capped.allowed = Space{40 * kMiB, 14 * kMiB};
  const SpaceFigures elsewhere{.storage = 2, .said = disk};
  const SpaceFigures unused{.storage = 1, .said = disk, .put_since_bytes = 20 * kMiB};

  std::vector<std::int64_t> mebibytes;
  for (const Room& room : rooms_of({plain, plain, capped, elsewhere, {}, unused}, 5)) {
    mebibytes.push_back(room.bytes / kUnitBytes);
  }
  EXPECT_EQ(mebibytes, (std::vector<std::int64_t>{30, 30, 10, 90, kUnlimitedBytes / kUnitBytes}));
}

}  // namespace
}  // namespace strewfs
