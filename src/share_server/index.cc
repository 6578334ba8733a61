#include "share_server/index.h"

#include <algorithm>
#include <set>

#include "backends/object_name.h"
#include "base/wire.h"
#include "crypto/random.h"

namespace strewfs::serve {
namespace {

constexpr std::size_t kWalkPage = 512;

struct PieceRecord {
  enum class Copy : std::uint8_t { kNone, kGood, kDamaged };

  std::uint64_t references = 0;
  Copy copy = Copy::kNone;
  Location location;

  static void fields(auto& self, auto& wire) { wire(self.references, self.copy, self.location); }
};
using Copy = PieceRecord::Copy;

struct ObjectRecord {
  Stored stored;

  static void fields(auto& self, auto& wire) { wire(self.stored.serial, self.stored.size_bytes); }
};

// Strings carry their length, so no user's or folder's prefix is the start of another's.
std::string piece_key(const Fingerprint& fingerprint) {
  return 'p' + to_wire(fingerprint);
}

std::string container_key(const Serial& serial) {
  return 'c' + to_wire(serial);
}

std::string recipe_key(const Serial& serial) {
  return 'r' + to_wire(serial);
}

std::string folder_prefix(std::string_view user, std::string_view folder) {
  return 'o' + to_wire(user, folder);
}

std::string object_key(std::string_view user, std::string_view path) {
  return folder_prefix(user, folder_of(path)).append(path.substr(path.rfind('/') + 1));
}

std::string leftover_prefix(std::string_view user, std::string_view path) {
  return 'l' + to_wire(user, path);
}

std::string leftover_key(const Leftover& leftover) {
  return leftover_prefix(leftover.user, leftover.path) + to_wire(leftover.serial);
}

}  // namespace

Index::Index(std::uint64_t memory_bytes)
    : database_("", kernel_random().draw_key(), memory_bytes) {}

template <typename T>
std::optional<T> Index::get(const std::string& key) {
  const std::optional<std::string> value = database_.get(key);
  return value ? std::optional(from_wire<T>(*value)) : std::nullopt;
}

template <typename T>
void Index::put(const std::string& key, const T& value) {
  database_.put(key, to_wire(value));
}

void Index::walk(const std::string& prefix, const RecordSink& visit) {
  const std::string end = end_of_prefix(prefix);
  for (std::string from = prefix;;) {
    Lock lock(mutex_);
    const std::vector<Record> page = database_.scan(Database::By::kKey, from, end, kWalkPage);
    lock.unlock();
    for (const Record& record : page) visit(record);
    if (page.size() < kWalkPage) return;
    from = page.back().key + '\0';
  }
}

std::vector<std::size_t> Index::hold(const std::vector<Piece>& pieces) {
  const Lock lock(mutex_);
  std::vector<std::size_t> lacking;
  std::set<Fingerprint> seen;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const std::string key = piece_key(pieces[i].fingerprint);
    PieceRecord record = get<PieceRecord>(key).value_or(PieceRecord());
    ++record.references;
    put(key, record);
    if (record.copy != Copy::kGood && seen.insert(pieces[i].fingerprint).second) {
      lacking.push_back(i);
    }
  }
  return lacking;
}

void Index::release(const std::vector<Piece>& pieces) {
  const Lock lock(mutex_);
  drop_references(pieces);
}

void Index::drop_references(const std::vector<Piece>& pieces) {
  for (const Piece& piece : pieces) {
    const std::string key = piece_key(piece.fingerprint);
    PieceRecord record = get<PieceRecord>(key).value();
    if (--record.references > 0) {
      put(key, record);
      continue;
    }
    database_.erase(key);
    if (record.copy != Copy::kNone) vacate(record.location, piece.size_bytes);
  }
}

void Index::vacate(const Location& location, std::uint32_t size_bytes) {
  const std::string key = container_key(location.container);
  ContainerUse use = get<ContainerUse>(key).value();
  use.live_bytes -= size_bytes;
  put(key, use);
}

std::optional<Location> Index::locate(const Fingerprint& fingerprint) {
  const Lock lock(mutex_);
  const auto record = get<PieceRecord>(piece_key(fingerprint));
  if (!record || record->copy == Copy::kNone) return std::nullopt;
  return record->location;
}

// The copy is kept: the fault may have been the read's, and other users need it too.
bool Index::note_damage(const Fingerprint& fingerprint, const Location& location) {
  const Lock lock(mutex_);
  auto record = get<PieceRecord>(piece_key(fingerprint));
  if (!record || record->copy == Copy::kNone || record->location != location) return false;
  record->copy = Copy::kDamaged;
  put(piece_key(fingerprint), *record);
  return true;
}

void Index::add_container(const Stored& stored, const std::vector<Entry>& entries,
                          const std::function<bool(const Entry&)>& is_intact) {
  const Lock lock(mutex_);
  const auto before = get<ContainerUse>(container_key(stored.serial));
  ContainerUse use{.stored = stored, .live_bytes = before ? before->live_bytes : 0};
  for (const Entry& entry : entries) {
    use.piece_bytes += entry.piece.size_bytes;
    const std::string key = piece_key(entry.piece.fingerprint);
    const auto record = get<PieceRecord>(key);
    if (!record) {
      use.had_strays = true;
      continue;
    }
    if (record->copy == Copy::kGood &&
        (stored.serial < record->location.container || !is_intact(entry))) {
      continue;
    }
    if (record->copy != Copy::kNone) {
      if (record->location.container == stored.serial) continue;
      vacate(record->location, entry.piece.size_bytes);
    }
    put(key, PieceRecord{record->references, Copy::kGood, {stored.serial, entry.offset}});
    use.live_bytes += entry.piece.size_bytes;
  }
  put(container_key(stored.serial), use);
}

void Index::erase_container(const Serial& serial) {
  const Lock lock(mutex_);
  database_.erase(container_key(serial));
}

void Index::walk_containers(const std::function<void(const ContainerUse&)>& visit) {
  walk("c", [&](const Record& record) { visit(from_wire<ContainerUse>(record.content())); });
}

void Index::add_recipe(const Serial& serial, const Recipe& recipe) {
  const Lock lock(mutex_);
  const std::string key = object_key(recipe.user, recipe.path);
  const auto other = get<ObjectRecord>(key);
  put(recipe_key(serial), recipe);
  if (!other || other->stored.serial < serial) {
    put(key, ObjectRecord{{serial, recipe.size_bytes()}});
  }
  if (!other) return;
  const Leftover older{Kind::kRecipe, std::min(serial, other->stored.serial), recipe.user,
                       recipe.path};
  drop_recipe(older.serial);
  put(leftover_key(older), older);
}

void Index::erase_recipe(const Serial& serial, const std::string& user, const std::string& path) {
  const Lock lock(mutex_);
  const auto current = get<ObjectRecord>(object_key(user, path));
  if (!current || current->stored.serial != serial) return;
  database_.erase(object_key(user, path));
  drop_recipe(serial);
}

void Index::drop_recipe(const Serial& serial) {
  drop_references(get<Recipe>(recipe_key(serial)).value().pieces);
  database_.erase(recipe_key(serial));
}

std::optional<Stored> Index::find(const std::string& user, const std::string& path) {
  const Lock lock(mutex_);
  const auto record = get<ObjectRecord>(object_key(user, path));
  return record ? std::optional(record->stored) : std::nullopt;
}

std::optional<Recipe> Index::recipe(const Serial& serial) {
  const Lock lock(mutex_);
  return get<Recipe>(recipe_key(serial));
}

void Index::walk_folder(const std::string& user, std::string_view folder,
                        const std::function<void(std::string_view, std::uint64_t)>& visit) {
  const std::string prefix = folder_prefix(user, folder);
  walk(prefix, [&](const Record& record) {
    visit(std::string_view(record.key).substr(prefix.size()),
          from_wire<ObjectRecord>(record.content()).stored.size_bytes);
  });
}

void Index::add_leftover(const Leftover& leftover) {
  const Lock lock(mutex_);
  put(leftover_key(leftover), leftover);
}

void Index::erase_leftover(const Leftover& leftover) {
  const Lock lock(mutex_);
  database_.erase(leftover_key(leftover));
}

bool Index::may_be_newest_copy(const Leftover& leftover) {
  const Lock lock(mutex_);
  return std::ranges::any_of(leftover.pieces, [&](const Fingerprint& fingerprint) REQUIRES(mutex_) {
    const auto record = get<PieceRecord>(piece_key(fingerprint));
    return record && (record->copy == Copy::kNone || record->location.container < leftover.serial);
  });
}

void Index::walk_leftovers(const std::function<void(const Leftover&)>& visit) {
  walk("l", [&](const Record& record) { visit(from_wire<Leftover>(record.content())); });
}

void Index::walk_leftovers(const std::string& user, const std::string& path,
                           const std::function<void(const Leftover&)>& visit) {
  walk(leftover_prefix(user, path),
       [&](const Record& record) { visit(from_wire<Leftover>(record.content())); });
}

}  // namespace strewfs::serve
