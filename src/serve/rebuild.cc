#include "serve/rebuild.h"

#include <algorithm>
#include <deque>
#include <future>

#include "base/error.h"
#include "base/log.h"

namespace strewfs::serve {
namespace {

constexpr std::size_t kThreads = 16;

void unless_damaged(Kind kind, const Stored& stored, const std::function<void()>& load) {
  try {
    if (stored.size_bytes > kMostStoredBytes) fail(Fault::kCorrupt, "it is too large");
    load();
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt) throw;
    log::warning("{} is ignored: {}; after a crash that is harmless, and it can be deleted",
                 name_of(kind, stored.serial), error.what());
  }
}

// `visit` is called from several threads.
void visit_all(Shelf& shelf, Kind kind, const std::function<void(const Stored&)>& visit) {
  std::atomic<int> next = 0;
  std::vector<std::future<void>> threads;
  while (threads.size() < kThreads) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (int folder = next++; folder < Shelf::kFolders; folder = next++) {
        for (const Stored& stored : shelf.list(kind, folder)) visit(stored);
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

void load_recipe(Shelf& shelf, Index& index, const Stored& stored) {
  const Recipe recipe =
      decode_recipe(shelf.get(Kind::kRecipe, stored.serial, {0, stored.size_bytes}));
  index.hold(recipe.pieces);
  index.add_recipe(stored.serial, recipe);
}

// Of two copies of a piece one may be torn or damaged, so the later one is read.
void load_container(Shelf& shelf, Index& index, const Stored& stored,
                    const std::vector<Entry>& entries) {
  const bool has_copies = std::ranges::any_of(entries, [&](const Entry& entry) {
    return index.locate(entry.piece.fingerprint).has_value();
  });
  const std::string bytes =
      has_copies ? shelf.get(Kind::kContainer, stored.serial, {0, stored.size_bytes}) : "";
  index.add_container(stored, entries,
                      [&](const Entry& entry) { return entry.is_intact_in(bytes); });
}

// Oldest first, so that each piece ends up in its newest intact copy: the server before may still
// be removing an older one.
void load_containers(Shelf& shelf, Index& index) {
  std::mutex adding;
  std::vector<Stored> all;
  visit_all(shelf, Kind::kContainer, [&](const Stored& stored) {
    const std::scoped_lock lock(adding);
    all.push_back(stored);
  });
  std::ranges::sort(all, {}, &Stored::serial);

  std::deque<std::future<std::vector<Entry>>> tables;
  auto unasked = all.begin();
  for (const Stored& stored : all) {
    while (unasked != all.end() && tables.size() < kThreads) {
      tables.push_back(std::async(std::launch::async, read_entries, std::ref(shelf), *unasked++));
    }
    unless_damaged(Kind::kContainer, stored,
                   [&] { load_container(shelf, index, stored, tables.front().get()); });
    tables.pop_front();
  }
}

}  // namespace

void rebuild_index(Shelf& shelf, Index& index) {
  visit_all(shelf, Kind::kRecipe, [&](const Stored& stored) {
    unless_damaged(Kind::kRecipe, stored, [&] { load_recipe(shelf, index, stored); });
  });
  load_containers(shelf, index);
  shelf.confirm_turn();
}

}  // namespace strewfs::serve
