#include "keys/kept_key.h"

#include "base/error.h"
#include "base/wire.h"
#include "keys/commit_signer.h"

namespace strewfs {
namespace {

struct KeptKey {
  std::string_view slots;
  std::string_view generation;  // an envelope

  // A writer splits the slots into new markers, so the envelope vouches for them too.
  std::string label() const { return fmt::format("kept key {}", slots); }
  static void fields(auto& self, auto& wire) { wire(self.slots, self.generation); }
};

}  // namespace

std::string encode_kept_key(const UnlockedKey& key, Random& random) {
  require(key.wrapped.has_passphrase);
  KeptKey kept{.slots = key.wrapped.bytes.reveal()};
  const std::string envelope = key.keys.ring->seal(kept.label(), key.generation.identity(), random);
  kept.generation = envelope;
  return to_wire(kept);
}

std::optional<Generation> generation_of_kept_key(std::string_view kept, const VolumeKeys& keys) {
  try {
    const auto parts = from_wire<KeptKey>(kept);
    const std::optional<std::string> plain = keys.ring->open(parts.label(), parts.generation);
    if (!plain) return std::nullopt;
    Generation generation;
    WireReader wire(*plain);
    wire(generation.format, generation.volume, generation, generation.format1_cost);
    return generation;
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt) throw;
    return std::nullopt;
  }
}

std::optional<UnlockedKey> unlock_kept_key(std::string_view kept, const UnlockRequest& request) {
  if (!request.pin || !request.passphrase) return std::nullopt;
  try {
    WrappedKey wrapped{.has_passphrase = true,
                       .bytes = Secret(std::string(from_wire<KeptKey>(kept).slots))};
    const std::optional<Key> key = unwrap_volume_key(wrapped, *request.pin, request.passphrase());
    if (!key) return std::nullopt;
    const VolumeKeys keys(*key, request.signature);
    const std::optional<Generation> generation = generation_of_kept_key(kept, keys);
    if (!generation || generation->features.reading_ban() ||
        !find_key_mismatch(request.signature, generation->public_key).empty()) {
      return std::nullopt;
    }
    wrapped.slots_id = generation->slots_id;
    return UnlockedKey{keys, *generation, wrapped};
  } catch (const Error& error) {
    if (error.fault() != Fault::kCorrupt) throw;
    return std::nullopt;
  }
}

}  // namespace strewfs
