#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "share_server/index.h"

namespace strewfs::serve {

// Fills the index with what earlier servers have left on the backend.
class IndexLoader {
 public:
  IndexLoader(ContainerStorage& storage, Index& index) : storage_(storage), index_(index) {}

  // Throws unless every listing and every object could be seen, since what the index lacks is
  // freed. Torn and damaged objects are left where they are. A further call adds what the listings
  // did not show before; nothing may be freed while it runs.
  void load();

 private:
  // Oldest first.
  std::vector<Stored> list_inherited(Kind kind);
  bool is_done_with(const Stored& stored) const;
  void load_recipes(const std::vector<Stored>& recipes);
  void load_containers(const std::vector<Stored>& containers);

  ContainerStorage& storage_;
  Index& index_;
  mutable Mutex mutex_;
  // For an object that could not be loaded, the size that it had: it may still be arriving.
  std::map<Serial, std::optional<std::uint64_t>> tried_ GUARDED_BY(mutex_);
  // Whose pieces have yet to be sought in every container.
  std::atomic<bool> has_new_recipes_ = false;
};

}  // namespace strewfs::serve
