#pragma once

#include <array>
#include <optional>

#include "crypto/key.h"
#include "crypto/random.h"
#include "keys/volume_keys.h"

// The volume key as the markers split it: bare, or sealed to each of a list of slots.
//
// A slot is a named key pair, whose private half is under a passphrase. Its public half is under
// the volume key, so a writer can seal to a slot without its passphrase, and nobody else can.
namespace strewfs {

using PassphraseSalt = std::array<std::uint8_t, 16>;

// A stored cost is spent before anything can be authenticated.
bool is_bearable(const Argon2Cost& cost);

// A passphrase after Argon2id.
struct StretchedPassphrase {
  PassphraseSalt salt{};
  Argon2Cost cost;
  Key key;
};
StretchedPassphrase stretch_new_passphrase(const Secret& passphrase, const Argon2Cost& cost,
                                           Random& random);
// For the way to the daemon. Decoding throws kCorrupt.
Secret encode_stretched(const StretchedPassphrase& passphrase);
StretchedPassphrase decode_stretched(const Secret& bytes);

// Differs whenever the passphrases do. Zeros if there is none.
using SlotsId = std::array<std::uint8_t, 16>;

struct WrappedKey {
  bool has_passphrase = false;
  SlotsId slots_id{};
  Secret bytes;
};
// A passphrase gets the slot "default".
WrappedKey wrap_volume_key(const VolumeKeys& keys,
                           const std::optional<StretchedPassphrase>& passphrase, Random& random);
// Tries each slot. Nothing unless that gives the key of `volume`. Throws kCorrupt.
std::optional<Key> unwrap_volume_key(const WrappedKey& wrapped, const VolumeId& volume,
                                     const std::optional<Secret>& passphrase);

}  // namespace strewfs
