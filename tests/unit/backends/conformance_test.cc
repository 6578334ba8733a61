// What every backend promises. It runs on a local directory, or on the first backend of the config
// file that $STREWFS_TEST_CONFIG names; tests/backends runs it so on each real server.

#include <gtest/gtest.h>

#include <future>
#include <map>

#include "backends/open.h"
#include "base/buffer.h"
#include "config/config.h"
#include "fixtures.h"

namespace strewfs {
namespace {

using Sizes = std::map<ObjectName, std::uint64_t>;

class Conformance : public testing::Test {
 protected:
  Conformance() {
    options.place = DirectoryOptions{scratch / "vault"};
    if (const char* path = std::getenv("STREWFS_TEST_CONFIG")) {
      options = load_config(path).backends.front().options;
    }
    // Each test has a place of its own, which does not exist yet.
    const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
    std::visit([&](auto& place) { end_of(place) += "/" + test; }, options.place);
    backend = open();
  }

  static std::string& end_of(DirectoryOptions& place) { return place.path; }
  static std::string& end_of(RcloneOptions& place) { return place.path; }
  static std::string& end_of(WebDavOptions& place) { return place.url; }
  static std::string& end_of(auto& place) { return place.prefix; }

  std::shared_ptr<Backend> open() const {
    return open_backend(options, std::chrono::seconds(60), system_clock());
  }

  void put(const ObjectName& name, std::string_view bytes) {
    backend->put(name, as_bytes(bytes), call);
  }

  std::string get(const ObjectName& name, std::uint64_t offset, std::size_t size) {
    const Buffer out(size);
    backend->get(name, offset, out.view(), call);
    return std::string(as_text(out.view()));
  }

  Sizes list(const std::string& folder) {
    Sizes sizes;
    for (const ObjectInfo& object : backend->list(folder, call)) {
      EXPECT_TRUE(sizes.emplace(object.name, object.size_bytes).second) << object.name;
    }
    return sizes;
  }

  ScratchDirectory scratch;
  BackendOptions options;
  std::shared_ptr<Backend> backend;
  Call call{system_clock()};
};

using NewPlace = Conformance;

class Member : public Conformance {
 protected:
  void SetUp() override {
    backend->create(call);
    put("marker/1", "marker");
    backend = open();
  }
};

TEST_F(NewPlace, has_no_markers_before_or_after_the_trial) {
  EXPECT_EQ(list("marker"), Sizes());
  try_out_backend(*backend, call);
  EXPECT_EQ(list("marker"), Sizes());
  EXPECT_EQ(list("data"), Sizes());
}

TEST_F(Member, keeps_its_objects_when_created_again) {
  backend->create(call);
  EXPECT_EQ(list("marker"), (Sizes{{"marker/1", 6}}));
}

TEST_F(Member, gives_back_whole_objects_of_any_size) {
  for (const std::size_t size : {0, 1, 4096, 300'001}) {
    const ObjectName name = fmt::format("log/size-{}", size);
    put(name, seeded_bytes(size));
    EXPECT_TRUE(backend->get_all(name, size, call) == seeded_bytes(size)) << size;
  }
}

TEST_F(Member, gives_back_any_range_of_a_share) {
  const std::string share = seeded_bytes(4 * kMiB + 4112);
  const Buffer aligned(share.size());
  copy_bytes(as_bytes(share), aligned.view());
  backend->put("data/3f/share", aligned.view(), call);
  for (const Range range : std::initializer_list<Range>{{0, 1},
                                                        {1, 1},
                                                        {16'400, 16'400},
                                                        {4 * kMiB - 5, 10},
                                                        {share.size() - 1, 1},
                                                        {16'400, 3 * kMiB + 1},
                                                        {4095, kMiB + 4095},
                                                        {4096, kMiB},
                                                        {share.size() - kMiB, kMiB},
                                                        {0, share.size()}}) {
    EXPECT_TRUE(get("data/3f/share", range.offset, range.size) ==
                share.substr(range.offset, range.size))
        << range.offset << "+" << range.size;
  }
}

TEST_F(Member, calls_an_object_corrupt_that_ends_too_soon) {
  put("log/ten", "0123456789");
  put("log/empty", "");
  EXPECT_EQ(fault_of([&] { get("log/ten", 5, 6); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { get("log/ten", 5, kMiB); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { get("log/ten", 10, 1); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { get("log/ten", 5000, 10); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { get("log/ten", UINT64_MAX - 1, 10); }), Fault::kCorrupt);
  EXPECT_EQ(fault_of([&] { get("log/empty", 0, 1); }), Fault::kCorrupt);
}

TEST_F(Member, calls_an_object_corrupt_that_is_over_the_limit) {
  put("log/big", seeded_bytes(100'000));
  EXPECT_EQ(fault_of([&] { backend->get_all("log/big", 99'999, call); }), Fault::kCorrupt);
}

TEST_F(Member, says_not_found_of_what_is_absent) {
  for (const char* name : {"marker/2", "log/1", "data/00/1"}) {
    EXPECT_EQ(fault_of([&] { get(name, 0, 1); }), Fault::kNotFound) << name;
    EXPECT_EQ(fault_of([&] { backend->get_all(name, 10, call); }), Fault::kNotFound) << name;
  }
}

TEST_F(Member, takes_the_same_bytes_again) {
  put("log/1", "once");
  put("log/1", "once");
  EXPECT_EQ(backend->get_all("log/1", 100, call), "once");
}

TEST_F(Member, mends_a_torn_object) {
  put("log/1", "who");
  put("log/1", "whole");
  EXPECT_EQ(backend->get_all("log/1", 100, call), "whole");
}

TEST_F(Member, lists_only_what_is_directly_in_a_folder) {
  put("data/a", "1");
  put("data/3f/b", "22");
  put("data/3f/3f", "");
  put("data/3f0/c", "4444");
  EXPECT_EQ(list("data"), (Sizes{{"data/a", 1}}));
  EXPECT_EQ(list("data/3f"), (Sizes{{"data/3f/3f", 0}, {"data/3f/b", 2}}));
  EXPECT_EQ(list("data/3"), Sizes());
  EXPECT_EQ(list("never/written"), Sizes());
}

TEST_F(Member, removes_what_is_there_and_what_is_not) {
  put("log/1", "one");
  put("log/2", "two");
  backend->remove("log/1", call);
  backend->remove("log/1", call);
  backend->remove("never/written/1", call);
  EXPECT_EQ(list("log"), (Sizes{{"log/2", 3}}));
  EXPECT_EQ(fault_of([&] { get("log/1", 0, 1); }), Fault::kNotFound);
}

TEST_F(Member, serves_many_calls_at_once) {
  constexpr unsigned kThreads = 32;
  std::vector<std::future<bool>> results;
  for (unsigned i = 0; i < kThreads; ++i) {
    results.push_back(std::async(std::launch::async, [this, i] {
      const ObjectName name = fmt::format("data/{}/{}", i % 2, i);
      const std::string bytes = seeded_bytes(40'000, i);
      put(name, bytes);
      return get(name, i, 30'000) == bytes.substr(i, 30'000);
    }));
  }
  for (auto& result : results) EXPECT_TRUE(result.get());
  EXPECT_EQ(list("data/0").size() + list("data/1").size(), kThreads);
}

TEST_F(Member, notes_progress) {
  const Instant before_put = call.last_progress();
  put("log/1", "one");
  const Instant before_get = call.last_progress();
  get("log/1", 0, 3);
  EXPECT_LT(before_put, before_get);
  EXPECT_LT(before_get, call.last_progress());
}

TEST_F(Member, ends_a_cancelled_call_as_unavailable) {
  call.cancel();
  EXPECT_EQ(fault_of([&] { put("log/1", "one"); }), Fault::kUnavailable);
  EXPECT_EQ(fault_of([&] { get("marker/1", 0, 1); }), Fault::kUnavailable);
  EXPECT_EQ(fault_of([&] { list("log"); }), Fault::kUnavailable);
}

TEST_F(Member, refuses_names_that_cannot_be_ours) {
  for (const char* name :
       {"../x", "log/../x", "/log/x", "log//x", "log/", "log/X", "log/a?b", ""}) {
    EXPECT_EQ(fault_of([&] { put(name, "x"); }), Fault::kFailed) << name;
    EXPECT_EQ(fault_of([&] { backend->remove(name, call); }), Fault::kFailed) << name;
  }
}

TEST_F(Member, tells_a_possible_space_or_none) {
  const Space space = backend->space(call).value_or(Space());
  EXPECT_LE(space.free_bytes, space.total_bytes);
}

// A suite of its own, since it is too slow to run on every server.
using Crowd = Member;

TEST_F(Crowd, is_listed_past_the_first_page) {
  constexpr std::size_t kObjects = 1001;
  for (std::size_t i = 0; i < kObjects; ++i) put(fmt::format("log/{}", i), "");
  EXPECT_EQ(list("log").size(), kObjects);
}

}  // namespace
}  // namespace strewfs
