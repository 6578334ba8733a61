#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "backends/backend.h"
#include "keys/volume_keys.h"

namespace strewfs {

// Signs commits and checks them. A commit names all else by digest, so nothing else is signed. On
// an unsigned volume it leaves every object as it is. Thread-safe.
class CommitSigner {
 public:
  CommitSigner() = default;
  explicit CommitSigner(const VolumeKeys& keys) : key_(keys.signature), volume_(keys.id) {}

  bool is_signed() const { return key_.has_value(); }

  // The object to store. Throws, whatever the name, if the private key is lacking.
  std::string sign(const ObjectName& name, std::string envelope) const;
  // Whether `object` is signed as its name calls for.
  [[nodiscard]] bool accepts(const ObjectName& name, std::string_view object) const;
  // `object` without its signature, which is not checked.
  std::string_view envelope_of(const ObjectName& name, std::string_view object) const;
  // What a commit or a part names `object` by. It leaves the signature out, since anybody can turn
  // one ECDSA signature into another that is as valid.
  std::string digest_of(const ObjectName& name, std::string_view object) const;
  // The volume's hash of any bytes.
  std::string hash(std::string_view bytes) const;

 private:
  bool needs_signature(const ObjectName& name) const;
  std::string statement(const ObjectName& name, std::string_view envelope) const;

  std::optional<SignatureKey> key_;
  VolumeId volume_{};
};

// Throws kFailed if `key` is only the public half.
void require_private_key(const std::optional<SignatureKey>& key);

// Why a config with `key` cannot open a volume whose markers hold `public_key`; empty if it can.
// This only explains: markers can be forged, and trust comes from `key` alone.
std::string find_key_mismatch(const std::optional<SignatureKey>& key, std::string_view public_key);

}  // namespace strewfs
