#include "serve/rebuild.h"

#include <algorithm>
#include <future>

#include "base/error.h"
#include "base/log.h"

namespace strewfs::serve {
namespace {

constexpr int kThreads = 16;
constexpr std::uint64_t kMostObjectBytes = 64 * kMiB;

void load_folder(Shelf& shelf, Kind kind, int folder,
                 const std::function<void(const Stored&)>& load) {
  for (const Stored& stored : shelf.list(kind, folder)) {
    try {
      if (stored.size_bytes > kMostObjectBytes) fail(Fault::kCorrupt, "it is too large");
      load(stored);
    } catch (const Error& error) {
      if (error.fault() != Fault::kCorrupt) throw;
      log::warning("{} is ignored: {}; after a crash that is harmless, and it can be deleted",
                   name_of(kind, stored.serial), error.what());
    }
  }
}

void load_all(Shelf& shelf, Kind kind, const std::function<void(const Stored&)>& load) {
  std::atomic<int> next = 0;
  std::vector<std::future<void>> threads;
  while (threads.size() < kThreads) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (int folder = next++; folder < Shelf::kFolders; folder = next++) {
        load_folder(shelf, kind, folder, load);
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace

void rebuild_index(Shelf& shelf, Index& index) {
  load_all(shelf, Kind::kRecipe, [&](const Stored& stored) {
    const Recipe recipe =
        decode_recipe(shelf.get(Kind::kRecipe, stored.serial, {0, stored.size_bytes}));
    index.hold(recipe.pieces);
    index.add_recipe(stored.serial, recipe);
  });

  // Of two copies of a piece one may be torn or damaged, so the later one found is read.
  std::mutex choosing;
  load_all(shelf, Kind::kContainer, [&](const Stored& stored) {
    const std::vector<Entry> entries = read_entries(shelf, stored);
    const std::scoped_lock lock(choosing);
    const bool has_copies = std::ranges::any_of(entries, [&](const Entry& entry) {
      return index.locate(entry.piece.fingerprint).has_value();
    });
    const std::string bytes =
        has_copies ? shelf.get(Kind::kContainer, stored.serial, {0, stored.size_bytes}) : "";
    index.add_container(stored, entries,
                        [&](const Entry& entry) { return entry.is_intact_in(bytes); });
  });
  shelf.confirm_turn();
}

}  // namespace strewfs::serve
