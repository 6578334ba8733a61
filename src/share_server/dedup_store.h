#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "share_server/containers.h"
#include "share_server/rebuild.h"

// The share server keeps several users' objects on one backend, and stores equal cells once. A
// request goes down these levels:
//
//   HttpServer        connections, of which the Doorkeeper decides which may stay
//   Dav               logins, and the part of WebDAV that our own backend speaks
//   DedupStore        an object as a *recipe* of pieces, and the pieces packed in *containers*
//   ContainerStorage  those two kinds of object on the backend
//
// The Index of pieces and references is a cache, which IndexLoader rebuilds from the backend at
// every start. docs/format-server.md has the stored bytes.
//
// The mutex of the index is never held across a backend call. Whoever frees space holds `freeing_`
// throughout.
namespace strewfs::serve {

// Each user's objects, on one backend, with equal cells kept once. Thread-safe. Calls fail as the
// backend's do.
class DedupStore {
 public:
  // Reads the index from the backend. `may_create` is as for ContainerStorage.
  DedupStore(std::shared_ptr<Backend> backend, bool may_create, std::uint64_t index_memory_bytes,
             Clock& clock = system_clock());

  // Durable on return. Replaces what was at `path`.
  void put(const std::string& user, const std::string& path, ByteView bytes);
  std::optional<Stored> find(const std::string& user, const std::string& path);
  // `range` lies within the object that `find` gave. Throws kCorrupt rather than give wrong bytes,
  // and kUnavailable if the object has been replaced or removed since.
  std::string read(const Stored& object, Range range);
  // False if it was absent.
  bool remove(const std::string& user, const std::string& path);
  // Throws kUnavailable if the backend is away, or another server's: a listing could be stale then.
  void confirm_current() { storage_.confirm_turn(); }
  void walk_folder(const std::string& user, std::string_view folder,
                   const std::function<void(std::string_view leaf, std::uint64_t size)>& visit);

  // Frees what nobody refers to.
  void collect();

 private:
  void store(const CutObject& cut);
  void look_for_latecomers() REQUIRES(freeing_);
  void remove_leftovers(const std::string& user, const std::string& path);

  ContainerStorage storage_;
  Index index_;
  Containers containers_;
  Clock& clock_;
  const Instant settles_;  // from then on, listings are taken to show all that was inherited
  Mutex freeing_;
  std::optional<IndexLoader> loader_ GUARDED_BY(freeing_);  // until then
};

}  // namespace strewfs::serve
