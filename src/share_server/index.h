#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "meta/database.h"
#include "share_server/formats.h"

namespace strewfs::serve {

struct Location {
  Serial container{};
  std::uint64_t offset = 0;

  bool operator==(const Location&) const = default;
  static void fields(auto& self, auto& wire) { wire(self.container, self.offset); }
};

struct ContainerUse {
  Stored stored;
  std::uint64_t piece_bytes = 0;  // all that it was written with
  std::uint64_t live_bytes = 0;   // grows only when the container is added again
  bool had_strays = false;        // pieces that no recipe named when it was added

  static void fields(auto& self, auto& wire) {
    wire(self.stored.serial, self.stored.size_bytes, self.piece_bytes, self.live_bytes,
         self.had_strays);
  }
};

// An object on the backend that must go: a replaced recipe, or what a failed write may have left.
struct Leftover {
  Kind kind = Kind::kRecipe;
  Serial serial{};
  std::string user;  // with `path`, of a recipe
  std::string path;
  std::vector<Fingerprint> pieces;  // of a container

  static void fields(auto& self, auto& wire) {
    wire(self.kind, self.serial, self.user, self.path, self.pieces);
  }
};

// Which objects there are, where their pieces lie and how often each is referred to. It is in a
// temporary file, and all of it follows from the backend. Thread-safe; each call is atomic, but
// for the walks, which call back with no lock held.
//
// A piece is forgotten with its last reference, and is stored anew if it comes again. So what is
// dead stays dead, and no upload can race with its removal.
class Index {
 public:
  explicit Index(std::uint64_t memory_bytes);

  // Refers to each piece. Gives the positions of those that have no good copy, without repeats.
  std::vector<std::size_t> hold(const std::vector<Piece>& pieces);
  void release(const std::vector<Piece>& pieces);
  std::optional<Location> locate(const Fingerprint& fingerprint);
  // The next upload of it replaces the copy. False if the piece is no longer there.
  bool note_damage(const Fingerprint& fingerprint, const Location& location);

  // Of a durable container. A piece that is referred to moves there if it has no good copy, or if
  // this one is newer and intact. So two servers agree on which copy is dead. A container may be
  // added again, for recipes that were found late, but not while it is being freed.
  void add_container(const Stored& stored, const std::vector<Entry>& entries,
                     const std::function<bool(const Entry&)>& is_intact);
  void erase_container(const Serial& serial);
  void walk_containers(const std::function<void(const ContainerUse&)>& visit);

  // Of a durable recipe whose pieces are held. The older of two for one path becomes a leftover.
  void add_recipe(const Serial& serial, const Recipe& recipe);
  // Unless the path has another recipe by now.
  void erase_recipe(const Serial& serial, const std::string& user, const std::string& path);
  // With the size of the user's object.
  std::optional<Stored> find(const std::string& user, const std::string& path);
  std::optional<Recipe> recipe(const Serial& serial);
  // The leaf and size of each object directly in `folder`.
  void walk_folder(const std::string& user, std::string_view folder,
                   const std::function<void(std::string_view, std::uint64_t)>& visit);

  void add_leftover(const Leftover& leftover);
  void erase_leftover(const Leftover& leftover);
  // Whether it has a piece that is referred to, and that no later container has.
  bool may_be_newest_copy(const Leftover& leftover);
  void walk_leftovers(const std::function<void(const Leftover&)>& visit);
  void walk_leftovers(const std::string& user, const std::string& path,
                      const std::function<void(const Leftover&)>& visit);

 private:
  template <typename T>
  std::optional<T> get(const std::string& key) REQUIRES(mutex_);
  template <typename T>
  void put(const std::string& key, const T& value) REQUIRES(mutex_);
  void walk(const std::string& prefix, const RecordSink& visit);
  void drop_references(const std::vector<Piece>& pieces) REQUIRES(mutex_);
  void drop_recipe(const Serial& serial) REQUIRES(mutex_);
  void vacate(const Location& location, std::uint32_t size_bytes) REQUIRES(mutex_);

  Mutex mutex_;
  Database database_ GUARDED_BY(mutex_);
};

}  // namespace strewfs::serve
