#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "stripe/read/fetcher.h"
#include "stripe/write/uploader.h"
#include "tests/unit/support/fake_backend.h"
#include "tests/unit/support/fake_clock.h"

namespace strewfs {

using Verb = FakeBackend::Verb;
using StripePointer = std::shared_ptr<const Stripe>;

enum class Time : bool { kFake, kReal };

// A store over fake backends named b0, b1 and so on: inline on a fake clock, or on real threads.
class Rig {
 public:
  explicit Rig(int backend_count, Time time = Time::kFake,
               Duration timeout = std::chrono::seconds(30));
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  // Both are made at first use, so change `options` before.
  Uploader& uploader();
  Fetcher& fetcher();
  // Forgets all that was read, and the backends' requests.
  void go_cold();

  std::shared_ptr<PendingStripe> seal(const Coding& coding, ByteView bytes);
  StripePointer store(const Coding& coding, ByteView bytes);
  Bytes read(const StripePointer& stripe, Range range);
  Bytes read(const StripePointer& stripe) { return read(stripe, {0, stripe->size_bytes}); }

  void take_away(int index);
  void bring_back(int index);
  static int index_of(const Stripe& stripe, int share);
  FakeBackend& holder(const Stripe& stripe, int share) {
    return *backends[index_of(stripe, share)];
  }
  void edit_share(const Stripe& stripe, int share, const std::function<void(std::string&)>& edit);
  void damage_cell(const Stripe& stripe, int share, std::int64_t row);
  void lose_share(const Stripe& stripe, int share);

  std::size_t count(Verb verb) const;
  std::uint64_t bytes_fetched() const;
  std::size_t object_count() const;
  // Invariants 1 and 7, over everything that was ever sent.
  void expect_one_share_of_a_stripe_each() const;

  FakeClock clock;
  std::unique_ptr<Random> random = make_stream_random(Key());
  std::vector<std::shared_ptr<FakeBackend>> backends;
  Members members;
  StoreOptions options;

 private:
  std::unique_ptr<Uploader> uploader_;
  std::unique_ptr<Fetcher> fetcher_;
};

Coding coding_of(SchemeKind scheme, int data, int parity, std::uint32_t cell_size = 16 * kKiB);
inline Coding aes(int data = 2, int parity = 1) {
  return coding_of(SchemeKind::kAes, data, parity);
}
inline StripeSpec spec_of(const Coding& coding) {
  return {coding, {}, 8 * kMiB};
}

// The same for the same size.
Bytes noise(std::size_t size_bytes);
Bytes part_of(const Bytes& bytes, Range range);
std::optional<Fault> fault_of(const std::function<void()>& action);
// Polls for up to ten seconds.
bool eventually(const std::function<bool()>& condition);

}  // namespace strewfs
