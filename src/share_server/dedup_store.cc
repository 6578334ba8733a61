#include "share_server/dedup_store.h"

#include "base/error.h"
#include "share_server/assembly.h"
#include "share_server/rebuild.h"

namespace strewfs::serve {
namespace {

// A cloud mount caches listings for minutes, and a sync folder delivers objects in any order.
constexpr Duration kListingsLag = std::chrono::hours(1);

}  // namespace

DedupStore::DedupStore(std::shared_ptr<Backend> backend, bool may_create,
                       std::uint64_t index_memory_bytes, Clock& clock)
    : storage_(std::move(backend), may_create),
      index_(index_memory_bytes),
      containers_(storage_, index_),
      clock_(clock),
      settles_(clock.now() + kListingsLag),
      loader_(std::in_place, storage_, index_) {
  loader_->load();
  containers_.spare_strays(true);
}

void DedupStore::look_for_latecomers() {
  if (!loader_) return;
  const bool has_settled = clock_.now() >= settles_ || storage_.is_first_turn();
  loader_->load();
  if (!has_settled) return;
  loader_.reset();
  containers_.spare_strays(false);
}

void DedupStore::put(const std::string& user, const std::string& path, ByteView bytes) {
  const CutObject cut = cut_object(storage_, user, path, bytes);
  try {
    store(cut);
  } catch (const Error& error) {
    if (error.fault() != Fault::kFull) throw;
    {  // the user may just have removed something to make room
      const Lock lock(freeing_);
      look_for_latecomers();
      containers_.sweep();
    }
    store(cut);
  }
  // Any server that starts after this finds the recipe.
  storage_.confirm_turn();
}

void DedupStore::store(const CutObject& cut) {
  const Recipe& recipe = cut.recipe;
  const Serial serial = storage_.next_serial();
  const std::vector<std::size_t> lacking = index_.hold(recipe.pieces);
  try {
    std::vector<Content> contents;
    for (const std::size_t piece : lacking) contents.push_back(cut.contents[piece]);
    containers_.store(contents);  // a recipe names only stored pieces
    storage_.put(Kind::kRecipe, serial, as_bytes(encode_recipe(recipe)));
  } catch (...) {
    index_.add_leftover({Kind::kRecipe, serial, recipe.user, recipe.path});
    index_.release(recipe.pieces);
    throw;
  }
  index_.add_recipe(serial, recipe);
}

std::optional<Stored> DedupStore::find(const std::string& user, const std::string& path) {
  std::optional<Stored> object = index_.find(user, path);
  if (!object) storage_.confirm_turn();  // else it may have come through another server
  return object;
}

std::string DedupStore::read(const Stored& object, Range range) {
  try {
    if (const auto recipe = index_.recipe(object.serial)) {
      return assemble(storage_, index_, *recipe, range);
    }
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt) throw;
    storage_.confirm_turn();  // else another server may have moved its pieces
    if (index_.recipe(object.serial)) throw;
  }
  fail(Fault::kUnavailable, "an object was replaced or removed while it was read");
}

bool DedupStore::remove(const std::string& user, const std::string& path) {
  const std::optional<Stored> object = index_.find(user, path);
  // First, or a restart would bring back an older recipe.
  remove_leftovers(user, path);
  if (object) {
    storage_.remove(Kind::kRecipe, object->serial);
    index_.erase_recipe(object->serial, user, path);
  }
  storage_.confirm_turn();
  return object.has_value();
}

void DedupStore::remove_leftovers(const std::string& user, const std::string& path) {
  index_.walk_leftovers(user, path, [&](const Leftover& leftover) {
    storage_.remove(leftover.kind, leftover.serial);
    index_.erase_leftover(leftover);
  });
}

void DedupStore::walk_folder(const std::string& user, std::string_view folder,
                             const std::function<void(std::string_view, std::uint64_t)>& visit) {
  index_.walk_folder(user, folder, visit);
}

void DedupStore::collect() {
  const Lock lock(freeing_);
  look_for_latecomers();
  containers_.sweep();
  containers_.repack();
  containers_.sweep();
}

}  // namespace strewfs::serve
