#include "crypto/hash.h"

#include <openssl/hmac.h>

#include "crypto/openssl.h"

namespace strewfs {
namespace {

const EVP_MD* sha256_algorithm() {
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  return algorithm;
}

}  // namespace

Digest sha256(ByteView bytes) {
  Digest digest{};
  check_openssl(
      EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, sha256_algorithm(), nullptr));
  return digest;
}

Digest hmac_sha256(ByteView key, ByteView bytes) {
  Digest digest{};
  const auto* result = HMAC(sha256_algorithm(), key.data(), static_cast<int>(key.size()),
                            bytes.data(), bytes.size(), digest.data(), nullptr);
  check_openssl(result != nullptr ? 1 : 0);
  return digest;
}

std::array<std::uint8_t, 16> md5(ByteView bytes) {
  std::array<std::uint8_t, 16> digest{};
  check_openssl(EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_md5(), nullptr));
  return digest;
}

}  // namespace strewfs
