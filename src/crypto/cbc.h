#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/bytes.h"

struct evp_cipher_ctx_st;

namespace strewfs {

// AES-CBC on whole blocks, without padding, under one key of 16, 24 or 32 bytes. Not thread-safe.
class Cbc {
 public:
  static constexpr std::size_t kBlockBytes = 16;
  using Block = std::array<std::uint8_t, kBlockBytes>;
  // The two have different key schedules.
  enum class Direction : std::uint8_t { kEncrypt, kDecrypt };

  Cbc(Direction direction, ByteView key);

  // Whoever chooses the plaintext must not be able to predict `iv`. `out` may be `in` itself.
  void run(const Block& iv, ByteView in, MutableByteView out);

 private:
  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
};

}  // namespace strewfs
