#include <gtest/gtest.h>

#include "base/bytes.h"
#include "pool/uplink_meter.h"
#include "tests/unit/support/fake_clock.h"

namespace strewfs {
namespace {

class Uplink : public testing::Test {
 protected:
  void put(std::uint64_t size_bytes, double seconds, int side_by_side = 1) {
    UplinkMeter::Put one(meter, size_bytes);
    if (side_by_side > 1) {
      put(size_bytes, seconds, side_by_side - 1);
    } else {
      clock.sleep_for(std::chrono::milliseconds(static_cast<int>(1000 * seconds)));
    }
    one.note_stored();
  }

  double window_mib() const { return static_cast<double>(meter.window_bytes().value_or(0)) / kMiB; }

  FakeClock clock;
  UplinkMeter meter{clock};
};

TEST_F(Uplink, CountsPutsSideBySideOnceAndNeitherIdleTimeNorSmallPuts) {
  put(100, 0.05);
  EXPECT_FALSE(meter.window_bytes());
  for (int round = 0; round < 5; ++round) {
    put(kMiB, 2, 4);
    clock.sleep_for(std::chrono::seconds(10));
    put(100, 3);
    EXPECT_NEAR(window_mib(), 2 * 2.1, 0.01);
  }
  clock.sleep_for(std::chrono::minutes(1));
  EXPECT_FALSE(meter.window_bytes());
}

TEST_F(Uplink, TheWindowGrowsHoweverDistantTheBackendIs) {
  put(100, 10);
  put(kMiB, 10);
  EXPECT_GT(window_mib(), 2);
}

TEST_F(Uplink, FollowsALineThatSlowsAndRecovers) {
  for (int i = 0; i < 100; ++i) put(4 * kMiB, 0.1);
  EXPECT_GT(window_mib(), 80);
  put(4 * kMiB, 30, 4);
  EXPECT_LT(window_mib(), 2);
  for (int i = 0; i < 80; ++i) put(4 * kMiB, 0.1);
  EXPECT_GT(window_mib(), 20);
}

}  // namespace
}  // namespace strewfs
