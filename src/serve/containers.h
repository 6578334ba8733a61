#pragma once

#include <mutex>
#include <set>
#include <vector>

#include "serve/index.h"

namespace strewfs::serve {

// Writes pieces into containers, and frees and repacks those. Thread-safe.
class Containers {
 public:
  Containers(Shelf& shelf, Index& index) : shelf_(shelf), index_(index) {}

  // Durable on return, and where the index finds them.
  void store(const std::vector<Content>& contents);
  // Removes leftovers, and the containers with nothing live.
  void sweep();
  // Moves what is live out of mostly dead containers, and out of small ones. A bounded amount.
  void repack();

 private:
  void store_one(const std::vector<Content>& contents);
  std::vector<ContainerUse> choose_for_repacking();
  // The live pieces of a container that are intact.
  std::vector<std::pair<Fingerprint, Bytes>> read_live(const Stored& stored);

  Shelf& shelf_;
  Index& index_;
  std::mutex repacking_;
  std::set<Serial> damaged_;  // not worth reading again
};

}  // namespace strewfs::serve
