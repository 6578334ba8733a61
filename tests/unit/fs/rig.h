#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "fs/vfs.h"
#include "tests/unit/support/fake_backend.h"
#include "tests/unit/support/fake_clock.h"

namespace strewfs {

// For three backends.
Policy aes_policy(std::uint64_t stripe_size = 8 * kMiB);
Policy shamir_policy(std::uint64_t stripe_size = 8 * kMiB);
PolicySet only(const Policy& policy);

// What outlasts a mount: three backends in memory, and the records of every commit.
struct Storage {
  explicit Storage(std::uint64_t seed = 0);

  // What has been fetched since the last call.
  std::vector<FakeBackend::Request> take_gets();

  FakeClock clock;
  std::unique_ptr<Random> random;
  Runtime runtime{clock, *random, /*threaded=*/false};
  std::vector<std::shared_ptr<FakeBackend>> backends;
  Changes committed;
  std::function<void(const Changes&)> on_commit;
};

// A Vfs over the real store and catalog, which starts from what is committed. Dropping it is a
// crash.
class Rig final : public VfsHost {
 public:
  struct Options {
    PolicySet policies = only(aes_policy());
    bool read_only = false;
    std::uint64_t max_change_bytes = 0;
  };

  Rig(Storage& storage, Options options);
  explicit Rig(Storage& storage);

  void commit() override;
  Space space() override { return {kGiB, kMiB}; }
  bool refresh() override { return on_refresh && on_refresh(); }

  // The halves of `commit`. Files may change in between, and the first may come again.
  void begin_commit() { cut_ = vfs_->outflow().cut(false); }
  void finish_commit();

  CatalogStore& catalog() { return catalog_; }
  Vfs& vfs() { return *vfs_; }
  int commit_count() const { return commit_count_; }
  void follow(bool from_scratch, const Changes& changes);

  std::function<bool()> on_refresh;

 private:
  Storage& storage_;
  Members members_;
  StoreOptions store_options_;
  Uploader uploader_{store_options_};
  Fetcher fetcher_{store_options_};
  CatalogStore catalog_;
  Cut cut_;
  int commit_count_ = 0;
  std::unique_ptr<Vfs> vfs_;
};

}  // namespace strewfs
