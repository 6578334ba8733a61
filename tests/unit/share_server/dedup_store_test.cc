// The share server's store, over a backend that fails. tests/serve has the real program.
#include "share_server/dedup_store.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <future>
#include <random>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "base/wire.h"
#include "config/server_config.h"
#include "tests/unit/support/fake_backend.h"

namespace strewfs::serve {
namespace {

using Verb = FakeBackend::Verb;
constexpr std::size_t kCell = 4096;

std::string noise(std::size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

std::string trailer_of(const std::vector<std::uint32_t>& lengths) {
  const std::string list = to_wire(lengths);
  const std::string size = {0, static_cast<char>(list.size() >> 16),
                            static_cast<char>(list.size() >> 8), static_cast<char>(list.size())};
  return list + size + "strewcel";
}

// Of the cells `first` to `first + count - 1`, with tags of its own.
std::string share(unsigned first, unsigned count, char tag = 't') {
  std::string bytes;
  for (unsigned cell = first; cell < first + count; ++cell) {
    bytes += noise(kCell, cell) + std::string(16, tag);
  }
  return bytes + trailer_of(std::vector<std::uint32_t>(count, kCell));
}

std::optional<Fault> fault_of(const std::function<void()>& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return error.fault();
  }
}

class Server : public testing::Test {
 protected:
  Server() { log::set_level(log::Level::kOff); }

  void restart() { dedup_store = std::make_unique<DedupStore>(backend, false, kMiB); }
  void put(const std::string& user, const std::string& bytes, const std::string& path = "d/x") {
    dedup_store->put(user, path, as_bytes(bytes));
  }
  std::string get(const std::string& user, const std::string& path = "d/x") {
    const auto object = dedup_store->find(user, path);
    return object ? dedup_store->read(*object, {0, object->size_bytes}) : "(absent)";
  }
  std::vector<std::size_t> container_sizes() const {
    std::vector<std::size_t> sizes;
    for (const auto& [name, bytes] : backend->objects()) {
      if (name.starts_with("containers/")) sizes.push_back(bytes.size());
    }
    return sizes;
  }
  // Runs `action` once, before the next such request takes effect.
  void before(Verb verb, const std::string& folder, const std::function<void()>& action) {
    backend->set_hook(
        [=, done = std::make_shared<std::atomic<bool>>()](const auto& request, Call&) {
          if (request.verb == verb && request.name.starts_with(folder) && !done->exchange(true))
            action();
        });
  }
  void damage_containers() {
    backend->tamper([](FakeBackend::Objects& objects) {
      for (auto& [name, bytes] : objects) {
        if (name.starts_with("containers/")) bytes.back() ^= 1;
      }
    });
  }

  std::shared_ptr<FakeBackend> backend = std::make_shared<FakeBackend>();
  std::unique_ptr<DedupStore> dedup_store = std::make_unique<DedupStore>(backend, true, kMiB);
};

TEST_F(Server, KeepsEqualCellsOnceAndNothingElse) {
  put("anna", share(0, 100, 'a'));
  const std::uint64_t first = backend->used_bytes();
  put("ben", share(0, 100, 'b'));
  EXPECT_LT(backend->used_bytes() - first, 100 * 40);
  EXPECT_TRUE(get("anna") == share(0, 100, 'a') && get("ben") == share(0, 100, 'b'));

  const std::uint64_t before = backend->used_bytes();
  for (const char* user : {"anna", "ben"}) put(user, noise(kMiB, 1), "log/1");
  EXPECT_GT(backend->used_bytes() - before, 2 * kMiB);
}

TEST_F(Server, GivesBackAnyRangeWhateverTheTrailerClaims) {
  const std::string cells = share(0, 40).substr(0, 40 * (kCell + 16));
  std::mt19937 random(1);
  for (const std::string& object :
       {share(0, 40), cells + trailer_of({7, 1, 4000}), cells + trailer_of({0, 5}),
        cells + trailer_of({UINT32_MAX, 17}), cells + "\xff\xff\xff\xffstrewcel", trailer_of({}),
        std::string("strewcel"), cells + std::string("\xff\xff\x03\0\0\0\x03strewcel", 15)}) {
    put("anna", object);
    restart();
    ASSERT_TRUE(get("anna") == object);
    for (int i = 0; i < 50; ++i) {
      const std::size_t offset = random() % object.size();
      const std::size_t size = random() % (object.size() - offset + 1);
      ASSERT_TRUE(dedup_store->read(*dedup_store->find("anna", "d/x"), {offset, size}) ==
                  object.substr(offset, size));
    }
  }
}

TEST_F(Server, CutsContainersAtAboutFourMiB) {
  put("anna", noise(9 * kMiB, 1));
  ASSERT_EQ(container_sizes().size(), 3);
  EXPECT_EQ(std::ranges::max(container_sizes()) / kMiB, 4);
}

TEST_F(Server, FreesWhatNobodyRefersToAndRepacksTheRest) {
  put("anna", share(0, 100));
  put("ben", share(90, 10));
  dedup_store->remove("anna", "d/x");
  dedup_store->collect();
  EXPECT_LT(backend->used_bytes(), 11 * kCell);
  restart();
  EXPECT_TRUE(get("ben") == share(90, 10));
  dedup_store->remove("ben", "d/x");
  dedup_store->collect();
  EXPECT_EQ(backend->objects().size(), 1) << "the marker";
}

TEST_F(Server, MergesSmallContainers) {
  for (unsigned i = 0; i < 20; ++i) put("anna", share(i, 1), fmt::format("d/{}", i));
  dedup_store->collect();
  EXPECT_EQ(container_sizes().size(), 1);
  for (unsigned i = 0; i < 20; ++i) EXPECT_TRUE(get("anna", fmt::format("d/{}", i)) == share(i, 1));
}

TEST_F(Server, CutsContainersOfTinyCellsByCountAndThenLeavesThemAlone) {
  constexpr unsigned kCells = 70'000;
  std::string object;
  for (unsigned cell = 0; cell < kCells; ++cell) {
    object +=
        {static_cast<char>(cell), static_cast<char>(cell >> 8), static_cast<char>(cell >> 16)};
    object.append(16, 't');
  }
  object += trailer_of(std::vector<std::uint32_t>(kCells, 3));
  put("anna", object);
  ASSERT_EQ(container_sizes().size(), 2);
  for (unsigned i = 0; i < 8; ++i) put("ben", share(i, 1), fmt::format("d/{}", i));
  dedup_store->collect();
  EXPECT_EQ(container_sizes().size(), 2) << "the full one, and all the rest";
  restart();
  EXPECT_TRUE(get("anna") == object && get("ben", "d/7") == share(7, 1));
}

TEST(ServerFormats, NothingIsEncodedThatAStartWouldIgnore) {
  const std::vector<Content> contents(800'000, {.bytes = as_bytes("abc")});
  EXPECT_EQ(fault_of([&] { encode_container(contents); }), Fault::kFailed);
  EXPECT_EQ(fault_of([&] { encode_recipe({.tail = std::string(64 * kMiB, 'x')}); }),
            Fault::kFailed);
  EXPECT_EQ(fault_of([&] { encode_recipe({.cell_count = 1}); }), Fault::kFailed);
}

TEST_F(Server, KeepsACellThatIsUploadedWhileItIsFreed) {
  put("anna", share(0, 10));
  before(Verb::kPut, "recipes/", [&] {
    dedup_store->remove("anna", "d/x");
    dedup_store->collect();
  });
  put("ben", share(0, 10));
  EXPECT_TRUE(get("ben") == share(0, 10));

  dedup_store->remove("ben", "d/x");
  before(Verb::kRemove, "containers/", [&] { put("anna", share(0, 10)); });
  dedup_store->collect();
  restart();
  EXPECT_TRUE(get("anna") == share(0, 10));
}

TEST_F(Server, ReadsACellThatIsRepackedMeanwhile) {
  put("anna", share(0, 100));
  put("ben", share(0, 10));
  dedup_store->remove("anna", "d/x");
  before(Verb::kGet, "containers/", [&] { dedup_store->collect(); });
  EXPECT_TRUE(get("ben") == share(0, 10));
}

TEST_F(Server, RefusesADamagedCellUntilAnUploadMendsItForEveryone) {
  for (const bool collect_first : {false, true}) {
    put("anna", share(0, 10));
    damage_containers();
    EXPECT_EQ(fault_of([&] { get("anna"); }), Fault::kCorrupt);
    put("ben", share(0, 10));
    if (collect_first) dedup_store->collect();
    restart();
    dedup_store->collect();
    EXPECT_TRUE(get("anna") == share(0, 10));
  }
}

TEST_F(Server, LosesNothingAcknowledgedWhereverItStops) {
  for (const auto remains : {FakeBackend::Remains::kTorn, FakeBackend::Remains::kWhole}) {
    bool finished = false;
    for (int writes = 0; !finished; ++writes) {
      backend = std::make_shared<FakeBackend>();
      dedup_store = std::make_unique<DedupStore>(backend, true, kMiB);
      put("anna", share(0, 30));
      put("ben", share(20, 5));
      backend->set_remains(remains);
      int left = writes;
      backend->set_hook([&](const FakeBackend::Request& request, Call&) {
        const bool changes = request.verb == Verb::kPut || request.verb == Verb::kRemove;
        if (changes && left-- <= 0) fail(Fault::kUnavailable, "stopped");
      });
      bool stored = false;
      finished = !fault_of([&] {
        put("ben", share(20, 5));
        put("ben", share(28, 5), "d/y");
        stored = true;
        dedup_store->remove("anna", "d/x");
        dedup_store->collect();
      });
      backend->set_hook({});
      restart();
      dedup_store->collect();
      EXPECT_TRUE(get("ben") == share(20, 5)) << writes;
      EXPECT_TRUE(get("ben", "d/y") == share(28, 5) || !stored) << writes;
      EXPECT_TRUE(get("anna") == share(0, 30) || (stored && get("anna") == "(absent)")) << writes;
    }
  }
}

TEST_F(Server, DoesNotBringBackAReplacedObjectThatWasRemoved) {
  put("anna", "old");
  put("anna", "new");
  restart();
  EXPECT_EQ(get("anna"), "new");
  dedup_store->remove("anna", "d/x");
  restart();
  EXPECT_EQ(get("anna"), "(absent)");
}

TEST_F(Server, DoesNotStartOnAnIncompleteView) {
  put("anna", share(0, 10));
  for (const Verb verb : {Verb::kList, Verb::kGet}) {
    before(verb, "recipes/", [] { fail(Fault::kUnavailable, "no answer"); });
    EXPECT_EQ(fault_of([&] { restart(); }), Fault::kUnavailable);
  }
  restart();
  EXPECT_TRUE(get("anna") == share(0, 10));
}

TEST_F(Server, NeitherAcknowledgesNorFreesOnceAnotherHasStarted) {
  put("anna", share(0, 10));
  dedup_store->remove("anna", "d/x");
  const DedupStore other(backend, false, kMiB);
  EXPECT_EQ(fault_of([&] { dedup_store->collect(); }), Fault::kUnavailable);
  EXPECT_EQ(container_sizes().size(), 1);
  EXPECT_EQ(fault_of([&] { put("anna", "bytes"); }), Fault::kUnavailable);
}

TEST_F(Server, LosesNothingToALateRemovalByTheServerBefore) {
  // Each round has the two copies in other folders, which a start reads in no fixed order.
  for (unsigned round = 0; round < 70; ++round) {
    backend = std::make_shared<FakeBackend>();
    dedup_store = std::make_unique<DedupStore>(backend, true, kMiB);
    for (unsigned i = 0; i < round; ++i) put("anna", "small", "d/y");
    put("anna", share(0, 10));
    put("ben", share(0, 2));
    dedup_store->remove("anna", "d/x");
    std::unique_ptr<DedupStore> successor;
    before(Verb::kRemove, "containers/", [&] {
      successor = std::make_unique<DedupStore>(backend, false, kMiB);
      before(Verb::kPut, "containers/", [] { fail(Fault::kUnavailable, "it only gets to sweep"); });
      fault_of([&] { successor->collect(); });
    });
    fault_of([&] { dedup_store->collect(); });
    dedup_store = std::move(successor);
    ASSERT_EQ(fault_of([&] { get("ben"); }), std::nullopt) << round;
  }
}

TEST_F(Server, LeavesWhatAFailedRepackWroteUntilThereIsANewerCopy) {
  put("anna", share(0, 10));
  put("ben", share(0, 2));
  dedup_store->remove("anna", "d/x");
  backend->set_remains(FakeBackend::Remains::kWhole);
  before(Verb::kPut, "containers/", [] { fail(Fault::kUnavailable, "no answer"); });
  ASSERT_EQ(fault_of([&] { dedup_store->collect(); }), Fault::kUnavailable);
  before(Verb::kRemove, "containers/", [&] { EXPECT_EQ(container_sizes().size(), 3); });
  dedup_store->collect();
  EXPECT_EQ(container_sizes().size(), 1);
}

TEST_F(Server, MakesRoomAtOnceOnAFullBackend) {
  put("anna", noise(kMiB, 1));
  backend->set_capacity(backend->used_bytes() + 1000);
  EXPECT_EQ(fault_of([&] { put("anna", noise(kMiB / 2, 2), "d/y"); }), Fault::kFull);
  dedup_store->remove("anna", "d/x");
  put("anna", noise(kMiB / 2, 2), "d/y");
  EXPECT_TRUE(get("anna", "d/y") == noise(kMiB / 2, 2));
}

TEST_F(Server, ServesUsersWhoShareCellsWhileItCollects) {
  std::vector<std::future<void>> users;
  for (unsigned seed = 0; seed < 4; ++seed) {
    users.push_back(std::async(std::launch::async, [this, seed] {
      std::mt19937 random(seed);
      const std::string user = std::to_string(seed);
      for (int i = 0; i < 60; ++i) {
        const std::string bytes = share(random() % 20, 1 + (random() % 20));
        put(user, bytes);
        dedup_store->collect();
        EXPECT_TRUE(get(user) == bytes);
        if (i % 3 == 0) dedup_store->remove(user, "d/x");
      }
    }));
  }
  for (auto& user : users) user.get();
}

// The tests below run at the top of the source tree.

TEST(ServerConfig, TheExampleIsValidAndPlainHttpStaysOnLoopback) {
  for (const char* name : {"ANNA_SECRET", "BEN_SECRET"}) setenv(name, "0123456789abcdef", 1);
  EXPECT_EQ(load_server_config("config/server.yaml").address, "127.0.0.1");

  const std::string path = fmt::format("{}/server-{}.yaml", testing::TempDir(), getpid());
  const auto fault_at = [&](std::string_view address) {
    std::ofstream(path) << read_file("config/server.yaml", kMiB) << "listen: '" << address << "'";
    return fault_of([&] { load_server_config(path); });
  };
  for (const char* address : {"0.0.0.0:8440", "[::]:8440", "192.0.2.1:8440"}) {
    EXPECT_EQ(fault_at(address), Fault::kUsage) << address;
  }
  for (const char* address : {"8440", "127.0.0.2:8440", "[::1]:8440"}) {
    EXPECT_EQ(fault_at(address), std::nullopt) << address;
  }
  unlink(path.c_str());
}

TEST(ServerConfig, TheManualHasEveryKey) {
  const std::string manual = read_file("man/strewfs-server.yaml.5", kMiB);
  for (const Keys& keys : {kServerKeys, kServerUserKeys, kServerTlsKeys}) {
    for (const std::string_view key : split(keys.known, ' ')) {
      EXPECT_NE(manual.find(fmt::format(" {}", key)), std::string::npos) << key;
    }
  }
}

}  // namespace
}  // namespace strewfs::serve
