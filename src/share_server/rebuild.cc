#include "share_server/rebuild.h"

#include <algorithm>
#include <deque>
#include <future>

#include "base/error.h"
#include "base/log.h"

namespace strewfs::serve {
namespace {

constexpr std::size_t kThreads = 16;

// False if the object is torn or damaged.
bool try_to_load(Kind kind, const Stored& stored, const std::function<void()>& load) {
  try {
    if (stored.size_bytes > kMostStoredBytes) fail(Fault::kCorrupt, "it is too large");
    load();
    return true;
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt) throw;
    log::warning("{} is ignored: {}; after a crash that is harmless, and it can be deleted",
                 name_of(kind, stored.serial), error.what());
    return false;
  }
}

// Calls `visit` with each number below `count`, from several threads.
void visit_all(std::size_t count, const std::function<void(std::size_t)>& visit) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> threads;
  while (threads.size() < std::min(count, kThreads)) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (std::size_t i = next++; i < count; i = next++) visit(i);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

// Of two copies of a piece one may be torn or damaged, so the later one is read.
void load_container(ContainerStorage& storage, Index& index, const Stored& stored,
                    const std::vector<Entry>& entries) {
  const bool has_copies = std::ranges::any_of(entries, [&](const Entry& entry) {
    return index.locate(entry.piece.fingerprint).has_value();
  });
  const std::string bytes =
      has_copies ? storage.get(Kind::kContainer, stored.serial, {0, stored.size_bytes}) : "";
  index.add_container(stored, entries,
                      [&](const Entry& entry) { return entry.is_intact_in(bytes); });
}

}  // namespace

std::vector<Stored> IndexLoader::list_inherited(Kind kind) {
  std::vector<Stored> all;
  visit_all(ContainerStorage::kFolders, [&](std::size_t folder) {
    for (const Stored& stored : storage_.list(kind, static_cast<int>(folder))) {
      const Lock lock(mutex_);
      if (storage_.is_inherited(stored.serial)) all.push_back(stored);
    }
  });
  std::ranges::sort(all, {}, &Stored::serial);
  return all;
}

bool IndexLoader::is_done_with(const Stored& stored) const {
  const Lock lock(mutex_);
  const auto tried = tried_.find(stored.serial);
  return tried != tried_.end() && tried->second.value_or(stored.size_bytes) == stored.size_bytes;
}

void IndexLoader::load_recipes(const std::vector<Stored>& recipes) {
  visit_all(recipes.size(), [&](std::size_t i) {
    const Stored& stored = recipes[i];
    const bool is_whole = try_to_load(Kind::kRecipe, stored, [&] {
      const Recipe recipe =
          decode_recipe(storage_.get(Kind::kRecipe, stored.serial, {0, stored.size_bytes}));
      index_.hold(recipe.pieces);
      index_.add_recipe(stored.serial, recipe);
    });
    const Lock lock(mutex_);
    tried_[stored.serial] = is_whole ? std::nullopt : std::optional(stored.size_bytes);
    if (is_whole) has_new_recipes_ = true;
  });
}

// Oldest first, so that each piece ends up in its newest intact copy: the server before may still
// be removing an older one.
void IndexLoader::load_containers(const std::vector<Stored>& containers) {
  std::deque<std::future<std::vector<Entry>>> tables;
  auto unasked = containers.begin();
  for (const Stored& stored : containers) {
    while (unasked != containers.end() && tables.size() < kThreads) {
      tables.push_back(
          std::async(std::launch::async, read_entries, std::ref(storage_), *unasked++));
    }
    const bool is_whole = try_to_load(Kind::kContainer, stored, [&] {
      load_container(storage_, index_, stored, tables.front().get());
    });
    tables.pop_front();
    const Lock lock(mutex_);
    tried_[stored.serial] = is_whole ? std::nullopt : std::optional(stored.size_bytes);
  }
}

void IndexLoader::load() {
  const auto is_done = [&](const Stored& stored) { return is_done_with(stored); };
  std::vector<Stored> recipes = list_inherited(Kind::kRecipe);
  std::erase_if(recipes, is_done);
  load_recipes(recipes);
  std::vector<Stored> containers = list_inherited(Kind::kContainer);
  if (!has_new_recipes_) std::erase_if(containers, is_done);
  load_containers(containers);
  has_new_recipes_ = false;
  storage_.confirm_turn();
}

}  // namespace strewfs::serve
