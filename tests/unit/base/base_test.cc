#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <latch>
#include <optional>

#include "base/buffer.h"
#include "base/error.h"
#include "base/executor.h"
#include "base/file.h"
#include "base/text.h"
#include "base/wire.h"

namespace strewfs {
namespace {

using namespace std::chrono_literals;

std::optional<Error> error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

TEST(Bytes, HexRoundTripsAndRefusesAllElse) {
  EXPECT_EQ(to_hex(Bytes{0x00, 0xab, 0xff}), "00abff");
  EXPECT_EQ(from_hex("00aBFF"), (Bytes{0x00, 0xab, 0xff}));
  for (const std::string_view text : {"0", "0g", "-1", "+1", " 1", "0x"}) {
    EXPECT_EQ(from_hex(text), std::nullopt) << text;
  }
}

TEST(Bytes, RangesIntersect) {
  EXPECT_EQ((Range{2, 8}).intersect({5, 100}), (Range{5, 5}));
  EXPECT_EQ((Range{2, 3}).intersect({5, 1}).size, 0);
  EXPECT_EQ((Range{9, 3}).intersect({0, 1}).size, 0);
}

TEST(Buffer, IsAlignedAndNeverSharesMemoryWithALiveOne) {
  for (const std::size_t size : {1UL, 4096UL, 128 * kKiB - 1, 128 * kKiB, 3 * kMiB + 1}) {
    {
      const Buffer recycled(size);
    }
    const Buffer one(size);
    Buffer moved(size);
    const Buffer other = std::move(moved);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(one.data()) % (size < 128 * kKiB ? 64 : 4096), 0);
    std::ranges::fill(one.view(), 1);
    std::ranges::fill(other.view(), 2);
    EXPECT_EQ(std::ranges::count(one.view(), 1), size);
  }
}

TEST(Error, BecomesTheErrnoThatFits) {
  EXPECT_EQ(error_of([] { refuse(EXDEV); })->to_errno(), EXDEV);
  EXPECT_EQ(Error(Fault::kFull, "").to_errno(), ENOSPC);
  EXPECT_EQ(Error(Fault::kNotFound, "").to_errno(), EIO);
  errno = EDQUOT;
  EXPECT_EQ(error_of([] { fail_errno("cannot write"); })->fault(), Fault::kFull);
}

TEST(Text, PrintableKeepsTextAndEscapesWhatATerminalWouldObey) {
  EXPECT_EQ(printable("plain é 日本 😀"), "plain é 日本 😀");
  EXPECT_EQ(printable("a\n\x1b[2J\x7f"), R"(a\x0a\x1b[2J\x7f)");
  EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)");          // a C1 control
  EXPECT_EQ(printable("\xe2\x80\xa8"), R"(\xe2\x80\xa8)");  // a line separator
  EXPECT_EQ(printable("\xc0\xaf"), R"(\xc0\xaf)");          // overlong
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)");  // a surrogate
  EXPECT_EQ(printable("\xe6\x97"), R"(\xe6\x97)");          // cut short
}

TEST(Text, SplitsJoinsAndTrims) {
  EXPECT_EQ(split("/a//bc/", '/'), (std::vector<std::string_view>{"a", "bc"}));
  EXPECT_EQ(join({"", "a", "b"}, ", "), ", a, b");
  EXPECT_EQ(trim(" \ta b\r\n"), "a b");
  EXPECT_EQ(trim("  "), "");
  EXPECT_EQ(to_lower("AeS-É"), "aes-É");
}

TEST(Text, QuantitiesReadAsPeopleWriteThem) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(3 * kMiB / 2), "1.5 MiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16 EiB");
  EXPECT_EQ(format_duration(250ms), "250 ms");
  EXPECT_EQ(format_duration(30s), "30 s");
  EXPECT_EQ(format_duration(2h), "2 h");
  EXPECT_EQ(count_of(1, "backend"), "1 backend");
  EXPECT_EQ(count_of(0, "backend"), "0 backends");
}

struct Sample {
  std::uint64_t big = 0;
  std::int64_t negative = 0;
  bool flag = false;
  std::array<std::uint8_t, 2> id{};
  std::vector<std::string> names;
  Timestamp time;

  bool operator==(const Sample&) const = default;
  static void fields(auto& self, auto& wire) {
    wire(self.big, self.negative, self.flag, self.id, self.names, self.time);
  }
};

TEST(Wire, HasFixedBytes) {
  EXPECT_EQ(to_hex(as_bytes(to_wire(Sample{300, -2, true, {0xaa, 0xbb}, {"hi"}, {1, 2}}))),
            "ac020301aabb010268690202");
}

TEST(Wire, ExtremesRoundTripAndEveryCutIsCorrupt) {
  const Sample sample{UINT64_MAX, INT64_MIN, true, {1, 2}, {"", "a"}, {INT64_MAX, 999999999}};
  const std::string bytes = to_wire(sample);
  EXPECT_EQ(from_wire<Sample>(bytes), sample);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_EQ(error_of([&] { from_wire<Sample>(bytes.substr(0, size)); }).value().fault(),
              Fault::kCorrupt);
  }
}

struct Early {
  static constexpr bool kIsSized = true;
  std::uint32_t first = 0;

  static void fields(auto& self, auto& wire) { wire(self.first); }
};

struct Grown {
  static constexpr bool kIsSized = true;
  std::uint32_t first = 0;
  std::string added = "absent";

  static void fields(auto& self, auto& wire) {
    wire(self.first);
    if (wire.has_more()) wire(self.added);
  }
};

TEST(Wire, ASizedStructGrowsWithoutMovingWhatFollows) {
  const std::string grown = to_wire(std::vector<Grown>{{1, "a"}, {2, "b"}});
  EXPECT_EQ(to_hex(as_bytes(grown)), "020301016103020162");
  EXPECT_EQ(from_wire<std::vector<Grown>>(grown).at(0).added, "a");
  EXPECT_EQ(from_wire<std::vector<Early>>(grown).at(1).first, 2);

  const auto early = from_wire<std::vector<Grown>>(to_wire(std::vector<Early>{{1}, {2}}));
  EXPECT_EQ(early.at(0).added, "absent");
  EXPECT_EQ(early.at(1).first, 2);
}

TEST(Wire, RefusesNumbersAndLengthsOutOfRange) {
  EXPECT_TRUE(error_of([] { from_wire<std::uint8_t>(to_wire(256U)); }));
  EXPECT_TRUE(error_of([] { from_wire<bool>(to_wire(2U)); }));
  EXPECT_TRUE(error_of([] { from_wire<int>(to_wire(std::int64_t{1} << 31)); }));
  EXPECT_TRUE(error_of([] { from_wire<std::uint64_t>(std::string(11, '\xff')); }));
  EXPECT_TRUE(error_of([] { from_wire<std::vector<int>>(to_wire(UINT64_MAX)); }));
}

TEST(File, IsReplacedWholeKeptPrivateAndReadWithinALimit) {
  std::string root = testing::TempDir() + "strewfs-XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  const std::string path = root + "/a/b/file";
  make_directories(root + "/a/b");
  replace_file(path, as_bytes("a longer text"));
  replace_file(path, as_bytes("short"));
  EXPECT_EQ(read_file(path, 5), "short");
  EXPECT_TRUE(error_of([&] { read_file(path, 4); }));
  struct stat status{};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600);

  const Descriptor file = open_file(path, O_RDWR);
  write_fully_at(file.get(), 5, as_bytes("er"));
  Bytes tail(10);
  tail.resize(read_fully_at(file.get(), 3, tail));
  EXPECT_EQ(as_text(tail), "rter");

  // Each removal succeeds only if no draft was left behind.
  for (const char* name : {"/a/b/file", "/a/b", "/a", ""}) {
    EXPECT_EQ(std::remove((root + name).c_str()), 0) << name;
  }
}

TEST(File, AFullDeviceIsReportedAsFull) {
  const Descriptor device = open_file("/dev/full", O_WRONLY);
  EXPECT_EQ(error_of([&] { write_fully(device.get(), as_bytes("x")); }).value().fault(),
            Fault::kFull);
}

TEST(Executor, OneThreadRunsJobsInOrder) {
  std::vector<int> order;
  std::latch done(100);
  const auto pool = make_thread_pool("test", 1, Shutdown::kJoin);
  for (int i = 0; i < 100; ++i) {
    pool->submit([&, i] {
      order.push_back(i);
      done.count_down();
    });
  }
  done.wait();
  EXPECT_EQ(order.size(), 100);
  EXPECT_TRUE(std::ranges::is_sorted(order));
}

TEST(Executor, RunsAsManyJobsAtOnceAsItMayAndJoinsThem) {
  std::atomic<int> finished = 0;
  std::latch all_running(4);
  auto pool = make_thread_pool("test", 3, Shutdown::kJoin);
  for (int i = 0; i < 3; ++i) {
    pool->submit([&] {
      all_running.arrive_and_wait();
      ++finished;
    });
  }
  all_running.arrive_and_wait();
  pool.reset();
  EXPECT_EQ(finished, 3);
}

TEST(Executor, AbandonsAJobThatHangsAndDropsThoseBehindIt) {
  struct Signals {
    std::latch started{1};
    std::latch released{1};
    std::atomic<bool> second_ran = false;
  };
  const auto signals = std::make_shared<Signals>();
  auto pool = make_thread_pool("test", 1, Shutdown::kAbandon);
  pool->submit([signals] {
    signals->started.count_down();
    signals->released.wait();
  });
  pool->submit([signals] { signals->second_ran = true; });
  signals->started.wait();
  pool.reset();
  EXPECT_EQ(signals.use_count(), 2);  // ours, and that of the job that hangs
  EXPECT_FALSE(signals->second_ran);
  signals->released.count_down();
}

}  // namespace
}  // namespace strewfs
