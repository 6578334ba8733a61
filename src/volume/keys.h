#pragma once

#include <array>
#include <cstdint>

#include "crypto/key.h"

namespace strewfs {

using VolumeId = std::array<std::uint8_t, 16>;

// The volume key, and one key derived from it for each use.
struct VolumeKeys {
  explicit VolumeKeys(const Key& volume_key)
      : root(volume_key),
        marker(root.derive("strewfs marker")),
        metadata(root.derive("strewfs metadata")),
        data(root.derive("strewfs data")),
        dedup(root.derive("strewfs dedup")),
        local(root.derive("strewfs local")) {
    copy_bytes(root.derive("strewfs volume id").view().first(id.size()), id);
  }

  Key root;
  Key marker;    // authenticates markers
  Key metadata;  // commits, runs and leases
  Key data;      // stripes
  Key dedup;     // chunk boundaries and fingerprints
  Key local;     // the state directory
  VolumeId id{};
};

}  // namespace strewfs
