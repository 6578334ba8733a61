#include "keys/marker.h"

#include "base/error.h"
#include "base/wire.h"
#include "coding/schemes/secret_split.h"
#include "config/config.h"
#include "crypto/gcm.h"
#include "pool/numbered_names.h"

namespace strewfs {
namespace {

constexpr std::string_view kMagic = "strewfs\n";
constexpr std::string_view kWrapLabel = "volume key";

// A marker's cost is spent before the marker can be authenticated.
bool is_bearable(const Argon2Cost& cost) {
  return cost.lanes >= 1 && cost.lanes <= 16 && cost.passes >= 1 && cost.passes <= 16 &&
         cost.memory_kib >= 8 * cost.lanes && cost.memory_kib <= kGiB / kKiB;
}

Secret authenticated_part(const Marker& marker) {
  return Secret(std::string(kMagic) + to_wire(kFormatVersion, marker.generation, marker.member,
                                              marker.share_index, marker.share.reveal()));
}

Digest mac_of(const Marker& marker, const VolumeKeys& keys) {
  return hmac_sha256(keys.marker.view(), as_bytes(authenticated_part(marker).reveal()));
}

// All before the checksum; empty if that or the magic is wrong.
std::string_view checked_part(std::string_view bytes) {
  const std::string_view checked = bytes.substr(0, bytes.size() - sizeof(Digest));
  const bool is_intact = checked.starts_with(kMagic) &&
                         bytes.substr(checked.size()) == as_text(sha256(as_bytes(checked)));
  return is_intact ? checked : std::string_view();
}

Secret take_secret(Bytes& bytes) {
  Secret secret{std::string(as_text(bytes))};
  wipe(bytes);
  return secret;
}

}  // namespace

ObjectName Marker::name() const {
  return numbered_name(kMarkerFolder, {generation.number, static_cast<std::uint64_t>(member)});
}

bool Marker::is_authentic(const VolumeKeys& keys) const {
  return equal_in_constant_time(mac, mac_of(*this, keys));
}

bool NewerMarker::is_authentic(const VolumeKeys& keys) const {
  return equal_in_constant_time(mac,
                                hmac_sha256(keys.marker.view(), as_bytes(authenticated.reveal())));
}

std::string NewerMarker::describe() const {
  return fmt::format("format {}, but this program knows only format {}; upgrade strewfs", format,
                     kFormatVersion);
}

std::optional<NewerMarker> decode_newer_marker(std::string_view bytes) {
  const std::string_view checked = checked_part(bytes);
  if (checked.size() < kMagic.size() + sizeof(Digest)) return std::nullopt;
  NewerMarker marker;
  WireReader wire(checked.substr(kMagic.size()));
  wire(marker.format, marker.volume);
  if (marker.format <= kFormatVersion) return std::nullopt;
  marker.authenticated = Secret(std::string(checked.substr(0, checked.size() - sizeof(Digest))));
  copy_bytes(as_bytes(checked).last(sizeof(Digest)), marker.mac);
  return marker;
}

std::string encode_marker(const Marker& marker) {
  // The checksum needs no key, and tells damage from a marker of another volume or format.
  const std::string checked =
      std::string(authenticated_part(marker).reveal()) + to_wire(marker.mac);
  return checked + to_wire(sha256(as_bytes(checked)));
}

Marker decode_marker(std::string_view bytes) {
  const std::string_view checked = checked_part(bytes);
  if (checked.empty()) fail(Fault::kCorrupt, "its marker is damaged");
  WireReader wire(checked.substr(kMagic.size()));
  std::uint32_t format = 0;
  wire(format);
  if (format != kFormatVersion)
    fail(Fault::kCorrupt, "its marker is not of format {}", kFormatVersion);
  Marker marker;
  std::string share;
  wire(marker.generation, marker.member, marker.share_index, share, marker.mac);
  marker.share = Secret(std::move(share));

  const Generation& generation = marker.generation;
  const std::vector<Digest>& digests = generation.share_digests;
  const std::size_t share_size = Key::kSize + (generation.has_passphrase ? kEnvelopeOverhead : 0);
  if (digests.size() > kMaxShares || generation.secrecy >= digests.size() ||
      marker.share_index >= digests.size() || marker.share.reveal().size() != share_size ||
      digests[marker.share_index] != sha256(as_bytes(marker.share.reveal())) ||
      !is_bearable(generation.cost) || marker.member == MemberId::kNone) {
    fail(Fault::kCorrupt, "its marker is malformed");
  }
  return marker;
}

StretchedPassphrase stretch_new_passphrase(const Secret& passphrase, const Argon2Cost& cost,
                                           Random& random) {
  const auto salt = random.draw<decltype(StretchedPassphrase::salt)>();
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
  const std::string_view key = as_text(keys.root.view());
  if (!passphrase) return {.bytes = Secret(std::string(key))};
  return {true, passphrase->salt, passphrase->cost,
          Secret(seal_envelope(passphrase->key, kWrapLabel, key, random))};
}

std::vector<Marker> split_volume_key(const VolumeKeys& keys, const std::vector<MemberId>& members,
                                     const KeyProtection& protection, std::uint64_t last_generation,
                                     Random& random) {
  std::optional<StretchedPassphrase> stretched;
  if (protection.passphrase) {
    stretched = stretch_new_passphrase(*protection.passphrase, protection.cost, random);
  }
  return split_wrapped_key(keys, wrap_volume_key(keys, stretched, random), members,
                           protection.secrecy, last_generation, random);
}

std::vector<Marker> split_wrapped_key(const VolumeKeys& keys, const WrappedKey& wrapped,
                                      const std::vector<MemberId>& members, int secrecy,
                                      std::uint64_t last_generation, Random& random) {
  Generation generation{.volume = keys.id,
                        .number = draw_successor(last_generation, random),
                        .secrecy = static_cast<std::uint32_t>(secrecy),
                        .has_passphrase = wrapped.has_passphrase,
                        .salt = wrapped.salt,
                        .cost = wrapped.cost,
                        .public_key = keys.signature ? keys.signature->public_key() : ""};
  std::vector<Bytes> shares = split_secret(as_bytes(wrapped.bytes.reveal()),
                                           static_cast<int>(members.size()), secrecy, random);
  for (const Bytes& share : shares) generation.share_digests.push_back(sha256(share));

  std::vector<Marker> markers;
  for (std::uint32_t i = 0; i < members.size(); ++i) {
    markers.push_back({generation, members[i], i, take_secret(shares[i])});
    markers.back().mac = mac_of(markers.back(), keys);
  }
  return markers;
}

WrappedKey join_wrapped_key(const std::vector<Marker>& markers) {
  const Generation& generation = markers.at(0).generation;
  std::map<int, ByteView> shares;
  for (const Marker& marker : markers) {
    shares[static_cast<int>(marker.share_index)] = as_bytes(marker.share.reveal());
  }
  Bytes joined = join_secret(shares);
  return {generation.has_passphrase, generation.salt, generation.cost, take_secret(joined)};
}

std::optional<VolumeKeys> join_volume_key(const std::vector<Marker>& markers,
                                          const std::optional<Secret>& passphrase) {
  const Generation& generation = markers.at(0).generation;
  Secret secret = join_wrapped_key(markers).bytes;
  if (generation.has_passphrase) {
    if (!passphrase) return std::nullopt;
    std::optional<std::string> key;
    for (const Secret& form : forms_of_passphrase(*passphrase)) {
      key = open_envelope(stretch_passphrase(form, generation.salt, generation.cost), kWrapLabel,
                          secret.reveal());
      if (key) break;
    }
    if (!key) return std::nullopt;
    secret = Secret(std::move(*key));
  }
  VolumeKeys keys(Key(as_bytes(secret.reveal())));
  return keys.id == generation.volume ? std::optional(keys) : std::nullopt;
}

}  // namespace strewfs
