#include "config/moment.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "cases.h"

namespace strewfs {
namespace {

// The zones are given as rules, so that the tests need no database of zones.
class Moment : public testing::Test {
 protected:
  static constexpr Timestamp kNow{1'798'560'000, 500'000'000};  // 2026-12-29 16:00:00.5 UTC
  static constexpr std::int64_t kEvening = 1'798'133'400;       // 2026-12-24 17:30 UTC

  Moment() { live_in("CET-1CEST,M3.5.0,M10.5.0/3"); }
  ~Moment() override { unsetenv("TZ"); }

  static void live_in(const char* zone) { setenv("TZ", zone, 1); }
  static std::int64_t seconds(std::string_view text) { return parse_moment(text, kNow).seconds; }
  static std::string complaint(std::string_view text) {
    return refusal_of([&] { parse_moment(text, kNow); });
  }
};

TEST_F(Moment, IsLocalUnlessItNamesAZone) {
  for (const char* text :
       {"2026-12-24 18:30", "  2026-12-24   18:30:00 ", "2026-12-24t18:30", "2026-12-24 6:30 PM",
        "2026-12-24T17:30:00Z", "2026-12-24 17:30 utc", "2026-12-24T12:30:00-05:00",
        "2026-12-24 23:00:00 +0530", "2026-12-24T19:30+02", "2026-12-24 18:30:00 CET"}) {
    EXPECT_EQ(parse_moment(text, kNow), (Timestamp{kEvening, 0})) << text;
  }
  EXPECT_EQ(parse_moment("2026-12-24T17:30:05.25Z", kNow), (Timestamp{kEvening + 5, 250'000'000}));
  EXPECT_EQ(seconds("2026-07-01 12:00"), seconds("2026-07-01T10:00Z"));
}

TEST_F(Moment, ADayMeansItsEnd) {
  EXPECT_EQ(parse_moment("2026-12-24", kNow),
            (Timestamp{seconds("2026-12-24 23:59:59"), 999'999'999}));
  EXPECT_EQ(seconds(" Yesterday "), seconds("2026-12-28"));
  EXPECT_EQ(seconds("yesterday 18:30"), seconds("2026-12-28 18:30"));
  live_in("NZST-12NZDT,M9.5.0,M4.1.0/3");  // where it is the 30th already
  EXPECT_EQ(seconds("yesterday"), seconds("2026-12-29T10:59:59Z"));
}

TEST_F(Moment, ADayHasAnEndWhereClocksChangeAtMidnight) {
  live_in("AAA3BBB,M3.5.6/23,M10.5.0/0");
  EXPECT_EQ(seconds("2026-03-28"), seconds("2026-03-28T22:59:59-03:00"));
  EXPECT_EQ(seconds("2026-10-24"), seconds("2026-10-24T23:59:59-03:00"));
}

TEST_F(Moment, CountsBackFromNow) {
  EXPECT_EQ(parse_moment("2h ago", kNow), (Timestamp{kNow.seconds - 7200, kNow.nanoseconds}));
  EXPECT_EQ(seconds("3  Days  AGO"), kNow.seconds - 3 * 86'400);
  EXPECT_EQ(parse_moment("750ms ago", kNow), (Timestamp{kNow.seconds - 1, 750'000'000}));
}

TEST_F(Moment, RefusesWhatAClockChangeRepeatsOrSkips) {
  EXPECT_TRUE(mentions(complaint("2026-10-25 02:30"),
                       "2026-10-25T02:30:00+02:00 for the first or 2026-10-25T02:30:00+01:00"));
  EXPECT_EQ(seconds("2026-10-25T02:30:00+01:00") - seconds("2026-10-25T02:30:00+02:00"), 3600);
  EXPECT_EQ(seconds("2026-10-25 03:00") - seconds("2026-10-25 01:59"), 7260);
  EXPECT_TRUE(mentions(complaint("2026-03-29 02:30"), "was skipped"));
}

TEST_F(Moment, RefusesOtherTextWithTheFormsThatWork) {
  for (const char* text : {"03/04/2026", "03.04.2026", "03-04-26", "03-04-2026"}) {
    EXPECT_TRUE(mentions(complaint(text), "is ambiguous; write it like 2026-12-24"));
  }
  for (const char* text : {"", "2h", "ago", "-2h ago", "18:30", "2026-02-30", "2026-12-24 24:00",
                           "2026-12-24 18", "2026-12-2418:30", "2026-12-24 18:30:61",
                           "2026-12-24 18:30.5", "2026-12-24 18:30 CST", "2026-12-24 18:30Z and"}) {
    EXPECT_TRUE(mentions(complaint(text), "; write it like 2026-12-24")) << text;
  }
}

}  // namespace
}  // namespace strewfs
