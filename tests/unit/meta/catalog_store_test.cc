#include "meta/catalog_store.h"

#include <gtest/gtest.h>

#include <thread>

#include "tests/unit/support/fake_clock.h"

namespace strewfs {
namespace {

class Store : public testing::Test {
 protected:
  Store() { store.install(std::make_unique<Catalog>("", Key(), kMiB)); }

  Changes commit_what_is_ready() {
    const JobTransaction job = store.begin_job();
    job->branch().send();
    return job->branch().acknowledge();
  }

  FakeClock clock;
  CatalogStore store{clock};
};

TEST_F(Store, AJobGoesAheadOfTheUserUnlessItChangesTheSameRecord) {
  store.begin_user()->put_setting("both", "user");
  store.begin_job()->put_setting("both", "job");
  store.begin_job()->put_setting("own", "job");
  EXPECT_EQ(commit_what_is_ready(), (Changes{{make_key(Table::kSetting, "own"), "job"}}));
  EXPECT_EQ(store.view()->setting("both"), "job");
}

TEST_F(Store, TheAgeOfChangesCountsFromTheFirstThatNoCutHasTaken) {
  EXPECT_FALSE(store.begin_user()->setting("a"));
  EXPECT_FALSE(store.changed_since());

  const Instant first = clock.now();
  store.begin_user()->put_setting("a", "1");
  clock.sleep_for(std::chrono::seconds(1));
  store.begin_user()->put_setting("a", "2");
  EXPECT_EQ(store.changed_since(), first);

  store.begin_user().cut();
  EXPECT_FALSE(store.changed_since());
  store.begin_job()->put_setting("b", "1");
  EXPECT_EQ(store.changed_since(), clock.now());
  commit_what_is_ready();
  EXPECT_FALSE(store.changed_since());
}

TEST_F(Store, AViewSeesAllOfATransactionOrNone) {
  constexpr int kRounds = 2000;
  const std::jthread writer([&] {
    for (int round = 0; round < kRounds; ++round) {
      const UserTransaction transaction = store.begin_user();
      transaction->put_setting("first", std::to_string(round));
      transaction->put_setting("second", std::to_string(round));
    }
  });
  for (int round = 0; round < kRounds; ++round) {
    const LiveView view = store.view();
    ASSERT_EQ(view->setting("first"), view->setting("second"));
  }
}

TEST_F(Store, TheCatalogIsOutOfReachOnceTheTransactionHasEnded) {
  UserTransaction transaction = store.begin_user();
  transaction.end();
  EXPECT_DEATH(transaction->put_setting("late", "1"), "");
}

}  // namespace
}  // namespace strewfs
