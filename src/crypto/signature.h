#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "crypto/key.h"
#include "crypto/sha2.h"

struct evp_pkey_st;

namespace strewfs {

// A public key, with or without its private half: Ed25519, ECDSA on P-256, P-384 or P-521, or
// RSA-PSS from 3072 bits. Cheap to copy. Thread-safe.
class SignatureKey {
 public:
  // Both throw kUsage with the cause and the mend, worded to go on from the name of the file.
  static SignatureKey from_private_pem(std::string_view pem);
  static SignatureKey from_public_pem(std::string_view pem);

  bool can_sign() const { return can_sign_; }
  // As strong as the key. It serves the signature, and every digest that a signature relies on.
  HashKind hash() const { return hash_; }
  // "ECDSA P-384".
  const std::string& algorithm() const { return algorithm_; }
  // SubjectPublicKeyInfo in DER, the same however the key's file spelt it.
  const std::string& public_key() const { return public_key_; }

  // These two need the private half.
  std::string sign(std::string_view message) const;
  // `key`, changed so that only a holder of the private half can tell the result.
  Key bind(const Key& key) const;

  [[nodiscard]] bool verify(std::string_view message, std::string_view signature) const;

 private:
  SignatureKey(std::shared_ptr<evp_pkey_st> key, bool can_sign);

  std::shared_ptr<evp_pkey_st> key_;
  bool can_sign_;
  HashKind hash_ = HashKind::kNone;
  std::string algorithm_;
  std::string public_key_;
};

// For people to tell keys apart: the first 16 hex digits of the SHA-256 of `public_key`.
std::string fingerprint_of(std::string_view public_key);

}  // namespace strewfs
