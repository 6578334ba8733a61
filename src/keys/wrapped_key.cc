#include "keys/wrapped_key.h"

#include <algorithm>

#include "base/error.h"
#include "base/wire.h"
#include "config/config.h"
#include "crypto/gcm.h"
#include "crypto/key_pair.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxSlots = 32;
constexpr std::string_view kSealedKeyLabel = "volume key";

struct Slot {
  static constexpr bool kIsSized = true;

  std::string name;
  PassphraseSalt salt{};
  Argon2Cost cost;
  std::string private_half;  // under the passphrase
  std::string public_half;   // under the volume key
  std::string volume_key;    // sealed to the pair

  static void fields(auto& self, auto& wire) {
    wire(self.name, self.salt, self.cost, self.private_half, self.public_half, self.volume_key);
  }
};

// Anybody can make a volume, but only who has the passphrase can make a slot of it for that.
std::string private_half_label(const VolumeId& volume) {
  return "slot of " + to_hex(volume);
}

Slot make_slot(std::string name, const VolumeKeys& keys, const StretchedPassphrase& passphrase,
               Random& random) {
  const Keyring::Keys& current = keys.ring->at(keys.ring->current());
  const Key private_half = random.draw_key();
  const PublicHalf public_half = public_half_of(private_half);
  Slot slot{std::move(name), passphrase.salt, passphrase.cost};
  slot.private_half = seal_envelope(passphrase.key, private_half_label(keys.id),
                                    as_text(private_half.view()), random);
  slot.public_half = seal_envelope(current.slots, slot.name, as_text(public_half), random);
  slot.volume_key = seal_to(public_half, kSealedKeyLabel, as_text(current.root.view()), random);
  return slot;
}

std::optional<Key> to_key(std::string_view bytes) {
  return bytes.size() == Key::kSize ? std::optional(Key(as_bytes(bytes))) : std::nullopt;
}

std::optional<Key> take_key(std::optional<std::string> opened) {
  return opened ? to_key(Secret(std::move(*opened)).reveal()) : std::nullopt;
}

std::optional<Key> open_slots(const std::vector<Slot>& slots, const VolumeId& volume,
                              const Secret& passphrase) {
  for (const Secret& form : forms_of_passphrase(passphrase)) {
    for (const Slot& slot : slots) {
      const std::optional<Key> private_half =
          take_key(open_envelope(stretch_passphrase(form, slot.salt, slot.cost),
                                 private_half_label(volume), slot.private_half));
      if (private_half)
        return take_key(open_sealed(*private_half, kSealedKeyLabel, slot.volume_key));
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_bearable(const Argon2Cost& cost) {
  return cost.lanes >= 1 && cost.lanes <= 16 && cost.passes >= 1 && cost.passes <= 16 &&
         cost.memory_kib >= 8 * cost.lanes && cost.memory_kib <= kGiB / kKiB;
}

StretchedPassphrase stretch_new_passphrase(const Secret& passphrase, const Argon2Cost& cost,
                                           Random& random) {
  const auto salt = random.draw<PassphraseSalt>();
  return {salt, cost, stretch_passphrase(passphrase, salt, cost)};
}

Secret encode_stretched(const StretchedPassphrase& passphrase) {
  return Secret(to_wire(passphrase.salt, passphrase.cost, as_text(passphrase.key.view())));
}

StretchedPassphrase decode_stretched(const Secret& bytes) {
  StretchedPassphrase passphrase;
  std::string_view key;
  WireReader wire(bytes.reveal());
  wire(passphrase.salt, passphrase.cost, key);
  if (key.size() != Key::kSize || !is_bearable(passphrase.cost)) {
    fail(Fault::kCorrupt, "the stretched passphrase is malformed");
  }
  passphrase.key = Key(as_bytes(key));
  return passphrase;
}

WrappedKey wrap_volume_key(const VolumeKeys& keys,
                           const std::optional<StretchedPassphrase>& passphrase, Random& random) {
  if (!passphrase) {
    const Key& bare = keys.ring->at(keys.ring->current()).root;
    return {.bytes = Secret(to_wire(std::vector<Slot>(), as_text(bare.view())))};
  }
  const std::vector slots{make_slot("default", keys, *passphrase, random)};
  return {true, random.draw<SlotsId>(), Secret(to_wire(slots, std::string_view()))};
}

std::optional<Key> unwrap_volume_key(const WrappedKey& wrapped, const VolumeId& volume,
                                     const std::optional<Secret>& passphrase) {
  std::vector<Slot> slots;
  std::string_view bare;
  WireReader wire(wrapped.bytes.reveal());
  wire(slots, bare);
  if (slots.size() > kMaxSlots || !std::ranges::all_of(slots, is_bearable, &Slot::cost)) {
    fail(Fault::kCorrupt, "the key's slots are malformed");
  }
  if (wrapped.has_passphrase && !passphrase) return std::nullopt;
  const std::optional<Key> key =
      wrapped.has_passphrase ? open_slots(slots, volume, *passphrase) : to_key(bare);
  return key && VolumeKeys(*key).id == volume ? key : std::nullopt;
}

}  // namespace strewfs
