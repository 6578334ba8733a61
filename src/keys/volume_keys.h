#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "crypto/key.h"
#include "crypto/signature.h"

namespace strewfs {

using VolumeId = std::array<std::uint8_t, 16>;

// The volume key, and one key derived from it for each use.
struct VolumeKeys {
  explicit VolumeKeys(const Key& volume_key, std::optional<SignatureKey> signature_key = {})
      : root(volume_key),
        marker(root.derive("strewfs marker")),
        metadata(root.derive("strewfs metadata")),
        data(root.derive("strewfs data")),
        dedup(root.derive("strewfs dedup")),
        local(root.derive("strewfs local")),
        signature(std::move(signature_key)) {
    // A writer signs what it finds in its state directory, so no reader may be able to forge that.
    if (signature && signature->can_sign()) local = signature->bind(local);
    copy_bytes(root.derive("strewfs volume id").view().first(id.size()), id);
  }

  Key root;
  Key marker;    // authenticates markers
  Key metadata;  // commits, runs and leases
  Key data;      // stripes
  Key dedup;     // chunk boundaries and fingerprints
  Key local;     // the state directory
  // The config's, if the volume is signed.
  std::optional<SignatureKey> signature;
  VolumeId id{};
};

}  // namespace strewfs
