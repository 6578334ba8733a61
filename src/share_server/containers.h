#pragma once

#include <atomic>
#include <set>
#include <vector>

#include "base/mutex.h"
#include "share_server/index.h"

namespace strewfs::serve {

// Writes pieces into containers, and frees and repacks those. Thread-safe.
class Containers {
 public:
  Containers(ContainerStorage& storage, Index& index) : storage_(storage), index_(index) {}

  // Durable on return, and where the index finds them.
  void store(const std::vector<Content>& contents);
  // Removes leftovers, and the containers with nothing live.
  void sweep();
  // Moves what is live out of mostly dead containers, and out of small ones. A bounded amount.
  void repack();

  // While `spares`, both leave alone an inherited container with pieces that no known recipe names.
  void spare_strays(bool spares) { spares_strays_ = spares; }

 private:
  bool is_spared(const ContainerUse& use) const;
  void store_one(const std::vector<Content>& contents);
  std::vector<ContainerUse> choose_for_repacking() REQUIRES(repacking_);
  // The live pieces of a container that are intact.
  std::vector<std::pair<Fingerprint, Bytes>> read_live(const Stored& stored) REQUIRES(repacking_);

  ContainerStorage& storage_;
  Index& index_;
  std::atomic<bool> spares_strays_ = false;
  Mutex repacking_;
  std::set<Serial> damaged_ GUARDED_BY(repacking_);  // not worth reading again
};

}  // namespace strewfs::serve
