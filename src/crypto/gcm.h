#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "crypto/key.h"

struct evp_cipher_ctx_st;

namespace strewfs {

using Tag = std::array<std::uint8_t, 16>;
using Nonce = std::array<std::uint8_t, 12>;

// Both numbers big-endian, `high` first.
Nonce make_nonce(std::uint32_t high, std::uint64_t low);

// AES-GCM under one key of 16, 24 or 32 bytes. A nonce must never serve two different messages.
// Output may be the input itself. Not thread-safe.
class Gcm {
 public:
  explicit Gcm(ByteView key);

  Tag encrypt(const Nonce& nonce, ByteView associated, ByteView plain, MutableByteView out);
  // On false, `out` holds nothing that may be used.
  [[nodiscard]] bool decrypt(const Nonce& nonce, ByteView associated, ByteView encrypted,
                             ByteView tag, MutableByteView out);
  // GMAC: the tag of `bytes` as associated data alone.
  Tag authenticate(const Nonce& nonce, ByteView bytes) { return encrypt(nonce, bytes, {}, {}); }

 private:
  void run(bool encrypting, const Nonce& nonce, ByteView associated, ByteView in,
           MutableByteView out);

  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
};

class Random;

// An envelope is a random salt, then `plain` under AES-256-GCM with a key derived for that salt
// alone, then the tag. It opens only under the same `label`. Up to 16 bytes of `salt_start` are
// readable without the key, and cannot be changed without it.
constexpr std::size_t kEnvelopeSaltBytes = 32;
constexpr std::size_t kEnvelopeOverhead = kEnvelopeSaltBytes + sizeof(Tag);
std::string seal_envelope(const Key& key, std::string_view label, std::string_view plain,
                          Random& random, std::string_view salt_start = {});
std::optional<std::string> open_envelope(const Key& key, std::string_view label,
                                         std::string_view envelope);
// Decrypts the bytes that lie `offset` bytes after an envelope's salt. Nothing authenticates them,
// so the caller must hold the result to a digest that it trusts before any other use.
std::string decrypt_within_envelope(const Key& key, std::string_view salt, std::uint64_t offset,
                                    std::string_view encrypted);

}  // namespace strewfs
