#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "jobs/pins/survey.h"
#include "stripe/cache/pinned_bytes.h"

namespace strewfs {

// Where each version of a pinned file lay at the last survey. When another machine compacts or
// restripes, a file's extents change and its version does not. The manifest then shows that the
// bytes are here already, under their old stripe.
//
// It is a cache: without it they are downloaded. So a failure of its file is logged, never thrown.
// Not thread-safe.
class PinManifest {
 public:
  PinManifest(std::string path, const Key& key, Random& random)
      : path_(std::move(path)), key_(key), random_(random) {}

  // Writing the next one, beside the last.
  void begin();
  void add(InodeId file, const Inode& inode, const std::vector<Extent>& extents);
  void finish();

  // By the last one that was finished: copies the bytes that have moved to their new places.
  void carry_over(const CatalogStore& catalog, PinnedBytes& pinned, const Progress& progress) const;

 private:
  void write_batch();

  const std::string path_;
  const Key key_;
  Random& random_;
  Descriptor draft_;
  std::string batch_;
  std::size_t digest_ = 0;  // of the draft
  std::size_t finished_digest_ = 0;
};

}  // namespace strewfs
