#include "volume/create.h"

#include <gtest/gtest.h>

#include "base/log.h"
#include "log/head.h"
#include "tests/unit/backends/fixtures.h"
#include "tests/unit/support/fake_backend.h"
#include "tests/unit/support/fake_clock.h"
#include "volume/volume.h"

namespace strewfs {
namespace {

class Creating : public testing::Test {
 protected:
  Creating() { log::set_level(log::Level::kOff); }

  void start_afresh(FakeBackend::Remains remains = FakeBackend::Remains::kNothing) {
    for (auto& backend : backends) {
      backend = std::make_shared<FakeBackend>(clock);
      backend->set_remains(remains);
    }
  }

  Members connect() {
    Members::List members;
    for (const auto& backend : backends) {
      members.push_back(std::make_shared<Member>(fmt::format("b{}", members.size()), backend,
                                                 std::chrono::seconds(30), runtime));
    }
    return Members(std::move(members));
  }

  // Nothing unless it got as far as telling its caller.
  std::optional<VolumeId> create(const std::string& process, const std::string& host = "host") {
    std::optional<VolumeId> made;
    const NewVolume wanted{
        .protection = {.secrecy = 1},
        .largest_parity = 1,
        .make_records = [](const Membership&) { return Changes{{"first", "record"}}; },
        .maker = {.holder = {.host = host, .process = process},
                  .has_died = [](const Holder& other) { return other.process == "killed"; }},
        .on_made = [&](const VolumeId& id) { made = is_cut ? std::nullopt : std::optional(id); }};
    fault_of([&] { create_volume(connect(), runtime, wanted); });
    return made;
  }

  // Runs `event` before that request, counting from 0. Returns whether there were so many.
  bool create_until(const std::string& process, int request, const std::function<void()>& event,
                    std::optional<VolumeId>& made) {
    for (const auto& backend : backends) {
      backend->set_hook([&](const FakeBackend::Request&, Call&) {
        if (request-- == 0) event();
        if (is_cut) fail(Fault::kUnavailable, "killed");
      });
    }
    made = create(process);
    for (const auto& backend : backends) backend->set_hook({});
    is_cut = false;
    return request < 0;
  }

  void expect_to_open(const VolumeId& id) {
    const Members members = connect();
    Volume volume(members, runtime, {});
    EXPECT_EQ(volume.keys().id, id);
    EXPECT_EQ(volume.replicas().online().size(), backends.size());
    EXPECT_TRUE(find_head(volume.replicas()).has_quorum);
  }

  FakeClock clock;
  Runtime runtime{clock, kernel_random(), /*threaded=*/false};
  std::array<std::shared_ptr<FakeBackend>, 3> backends;
  bool is_cut = false;
  const std::function<void()> kill = [this] { is_cut = true; };
};

TEST_F(Creating, AnAttemptThatWasKilledAtAnyRequestCanBeMadeAgain) {
  for (const auto remains : {FakeBackend::Remains::kNothing, FakeBackend::Remains::kTorn}) {
    for (int request = 0;; ++request) {
      SCOPED_TRACE(request);
      start_afresh(remains);
      std::optional<VolumeId> made;
      if (!create_until("killed", request, kill, made)) break;
      if (!made) made = create("again");
      ASSERT_TRUE(made);
      expect_to_open(*made);
    }
  }
}

TEST_F(Creating, OfTwoAttemptsAtOnceOneSucceedsWhereverTheSecondComesIn) {
  for (int request = 0;; ++request) {
    SCOPED_TRACE(request);
    start_afresh();
    std::optional<VolumeId> one;
    std::optional<VolumeId> other;
    if (!create_until("one", request, [&] { other = create("other", "elsewhere"); }, one)) break;
    ASSERT_NE(one.has_value(), other.has_value());
    expect_to_open(one ? *one : *other);
  }
}

TEST_F(Creating, AnotherHostsMarkersAreNeverRemovedSinceItsLogMayBeLate) {
  for (int request = 0;; ++request) {
    start_afresh();
    std::optional<VolumeId> made;
    if (!create_until("killed", request, kill, made)) break;
    const FakeBackend::Objects before = backends[0]->objects();
    if (before.lower_bound("marker/") == before.end()) continue;
    EXPECT_FALSE(create("again", "elsewhere"));
    EXPECT_TRUE(backends[0]->objects() == before);
  }
}

}  // namespace
}  // namespace strewfs
