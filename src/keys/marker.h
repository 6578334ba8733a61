#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "crypto/hash.h"
#include "crypto/random.h"
#include "keys/volume_keys.h"
#include "stripe/format/stripe.h"

namespace strewfs {

constexpr std::uint32_t kFormatVersion = 1;
constexpr std::size_t kMaxMarkerBytes = 16 * kKiB;

// One splitting of the volume key, as each of its markers describes it.
struct Generation {
  VolumeId volume{};
  std::uint64_t number = 0;
  std::uint32_t secrecy = 0;
  bool has_passphrase = false;
  std::array<std::uint8_t, 16> salt{};
  Argon2Cost cost;
  std::vector<Digest> share_digests;
  std::string public_key;  // empty unless the volume is signed

  static void fields(auto& self, auto& wire) {
    wire(self.volume, self.number, self.secrecy, self.has_passphrase, self.salt, self.cost,
         self.share_digests, self.public_key);
  }
};

// What makes a backend a member of a volume.
struct Marker {
  Generation generation;
  MemberId member{};
  std::uint32_t share_index = 0;
  Secret share;
  Digest mac{};

  ObjectName name() const;
  bool is_authentic(const VolumeKeys& keys) const;
};

// Of a marker of a newer format, what all formats have in common.
struct NewerMarker {
  std::uint32_t format = 0;
  VolumeId volume{};
  Secret authenticated;
  Digest mac{};

  bool is_authentic(const VolumeKeys& keys) const;
  // "format 2, but ...": the end of a sentence that says what to do.
  std::string describe() const;
};

// Nothing if its checksum fails, or it is not of a newer format. May throw kCorrupt.
std::optional<NewerMarker> decode_newer_marker(std::string_view bytes);

std::string encode_marker(const Marker& marker);
// Throws kCorrupt if it is damaged, or of another format.
Marker decode_marker(std::string_view bytes);

struct KeyProtection {
  int secrecy = 0;
  std::optional<Secret> passphrase;
  Argon2Cost cost;
};

// A passphrase after Argon2id.
struct StretchedPassphrase {
  std::array<std::uint8_t, 16> salt{};
  Argon2Cost cost;
  Key key;
};
StretchedPassphrase stretch_new_passphrase(const Secret& passphrase, const Argon2Cost& cost,
                                           Random& random);

// For the way to the daemon. Decoding throws kCorrupt.
Secret encode_stretched(const StretchedPassphrase& passphrase);
StretchedPassphrase decode_stretched(const Secret& bytes);

// What a generation splits: the volume key, in an envelope if there is a passphrase.
struct WrappedKey {
  bool has_passphrase = false;
  std::array<std::uint8_t, 16> salt{};
  Argon2Cost cost;
  Secret bytes;
};
WrappedKey wrap_volume_key(const VolumeKeys& keys,
                           const std::optional<StretchedPassphrase>& passphrase, Random& random);

// A generation after `last_generation`, with a marker for each of `members`.
std::vector<Marker> split_volume_key(const VolumeKeys& keys, const std::vector<MemberId>& members,
                                     const KeyProtection& protection, std::uint64_t last_generation,
                                     Random& random);
std::vector<Marker> split_wrapped_key(const VolumeKeys& keys, const WrappedKey& wrapped,
                                      const std::vector<MemberId>& members, int secrecy,
                                      std::uint64_t last_generation, Random& random);

// From `secrecy + 1` markers of one generation.
WrappedKey join_wrapped_key(const std::vector<Marker>& markers);
// The same, and unwrapped. Nothing if they and the passphrase do not give the
// key of the volume that they name.
std::optional<VolumeKeys> join_volume_key(const std::vector<Marker>& markers,
                                          const std::optional<Secret>& passphrase);

}  // namespace strewfs
