#include "tests/unit/fs/rig.h"

namespace strewfs {
namespace {

constexpr int kBackendCount = 3;
constexpr Duration kTimeout = std::chrono::seconds(30);

Key key_of(std::uint64_t seed) {
  return Key(as_bytes(fmt::format("{:032}", seed)));
}

Members online_members(const Storage& storage) {
  Members::List members;
  for (const auto& backend : storage.backends) {
    const std::uint64_t number = members.size() + 1;
    members.push_back(
        std::make_unique<Member>(fmt::format("b{}", number), backend, kTimeout, storage.runtime));
    members.back()->set_online(MemberId{number});
  }
  return Members(std::move(members));
}

}  // namespace

Policy aes_policy(std::uint64_t stripe_size) {
  return {.name = "aes", .coding = {.data = 2, .parity = 1}, .stripe_size = stripe_size};
}

Policy shamir_policy(std::uint64_t stripe_size) {
  return {.name = "shamir",
          .coding = {.scheme = SchemeKind::kShamir, .data = 1, .parity = 1, .secrecy = 1},
          .stripe_size = stripe_size};
}

PolicySet only(const Policy& policy) {
  return {{policy}, {{"/", policy.name}}};
}

Storage::Storage(std::uint64_t seed) : random(make_stream_random(key_of(seed))) {
  for (int i = 0; i < kBackendCount; ++i) backends.push_back(std::make_shared<FakeBackend>(clock));
}

std::vector<FakeBackend::Request> Storage::take_gets() {
  std::vector<FakeBackend::Request> gets;
  for (const auto& backend : backends) {
    for (auto& get : backend->requests(FakeBackend::Verb::kGet)) gets.push_back(std::move(get));
    backend->forget_requests();
  }
  return gets;
}

Rig::Rig(Storage& storage) : Rig(storage, Options()) {}

Rig::Rig(Storage& storage, Options options)
    : storage_(storage),
      members_(online_members(storage)),
      store_options_{.runtime = storage.runtime,
                     .members = members_,
                     .keys = std::make_shared<Keyring>(key_of(1)),
                     .timeout = kTimeout,
                     .upload_memory_bytes = 128 * kMiB,
                     .read_memory_bytes = 64 * kMiB},
      catalog_(storage.clock) {
  uploader_.set_epoch(Epoch{1});
  auto loaded = std::make_unique<Catalog>("", key_of(2), 8 * kMiB);
  for (const auto& [key, value] : storage.committed) loaded->load({key, value});
  catalog_.install(std::move(loaded));
  vfs_ = std::make_unique<Vfs>(catalog_, uploader_, fetcher_, *this,
                               VfsOptions{storage.runtime, std::move(options.policies),
                                          options.read_only, options.max_change_bytes});
}

void Rig::commit() {
  begin_commit();
  finish_commit();
}

void Rig::finish_commit() {
  PendingStripes stripes;
  for (const UnlistedStripe& stripe : cut_.stripes) stripes.push_back(stripe.pending);
  uploader_.wait_until_stored(stripes);
  vfs_->outflow().promote(std::exchange(cut_, {}));
  catalog_.begin_job()->branch().send();
  Changes changes = catalog_.begin_job()->branch().acknowledge();
  if (storage_.on_commit) storage_.on_commit(changes);
  overlay(storage_.committed, std::move(changes));
  ++commit_count_;
}

void Rig::follow(bool from_scratch, const Changes& changes) {
  vfs_->follow(from_scratch, [&](const RecordSink& take) {
    for (const auto& [key, value] : changes) take({key, value});
  });
}

}  // namespace strewfs
