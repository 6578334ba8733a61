#include "crypto/key.h"

#include <argon2.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>

#include "base/error.h"
#include "crypto/openssl.h"

namespace strewfs {
namespace {

OSSL_PARAM bytes_parameter(const char* name, ByteView bytes) {
  return OSSL_PARAM_construct_octet_string(name, const_cast<std::uint8_t*>(bytes.data()),
                                           bytes.size());
}

}  // namespace

void wipe(MutableByteView bytes) {
  if (!bytes.empty()) OPENSSL_cleanse(bytes.data(), bytes.size());
}

bool equal_in_constant_time(ByteView left, ByteView right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

Key::Key(ByteView bytes) {
  require(bytes.size() == kSize);
  copy_bytes(bytes, bytes_);
}

Key Key::derive(std::string_view purpose, ByteView salt) const {
  static EVP_KDF* const hkdf = EVP_KDF_fetch(nullptr, "HKDF", nullptr);
  const Handle<EVP_KDF_CTX, EVP_KDF_CTX_free> context(EVP_KDF_CTX_new(hkdf));
  std::string digest = "SHA256";
  const std::array parameters = {
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest.data(), 0),
      bytes_parameter(OSSL_KDF_PARAM_KEY, bytes_),
      bytes_parameter(OSSL_KDF_PARAM_INFO, as_bytes(purpose)),
      salt.empty() ? OSSL_PARAM_construct_end() : bytes_parameter(OSSL_KDF_PARAM_SALT, salt),
      OSSL_PARAM_construct_end()};
  Key derived;
  check_openssl(EVP_KDF_derive(context.get(), derived.bytes_.data(), kSize, parameters.data()));
  return derived;
}

Secret::Secret(std::string&& text) : bytes_(text.begin(), text.end()) {
  text.resize(text.capacity());
  OPENSSL_cleanse(text.data(), text.size());
  text.clear();
}

Secret& Secret::operator=(const Secret& other) {
  if (this == &other) return *this;
  wipe(bytes_);
  bytes_ = other.bytes_;
  return *this;
}

Key stretch_passphrase(const Secret& passphrase, ByteView salt, const Argon2Cost& cost) {
  Key key;
  const int result = argon2id_hash_raw(
      cost.passes, cost.memory_kib, cost.lanes, passphrase.reveal().data(),
      passphrase.reveal().size(), salt.data(), salt.size(), key.mutable_view().data(), Key::kSize);
  if (result != ARGON2_OK) fail(Fault::kFailed, "Argon2 failed: {}", argon2_error_message(result));
  return key;
}

}  // namespace strewfs
