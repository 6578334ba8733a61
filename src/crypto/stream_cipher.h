#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "base/bytes.h"

struct evp_cipher_ctx_st;

namespace strewfs {

// AES-CTR or ChaCha20. No stretch of the key stream may serve two different messages. Not
// thread-safe.
class StreamCipher {
 public:
  enum class Algorithm : std::uint8_t { kAesCtr, kChacha20 };
  // For AES the first counter block; for ChaCha20 the 32-bit counter and the nonce of RFC 8439.
  using Start = std::array<std::uint8_t, 16>;

  // AES takes a key of 16, 24 or 32 bytes, ChaCha20 one of 32. The start is all zeros.
  StreamCipher(Algorithm algorithm, ByteView key);

  void start_at(const Start& start);
  // Moves to a byte of one of 2^64 streams. AES counts from `stream` and then the block's number,
  // both as 64 bits big-endian. ChaCha20's nonce is `stream` as 96 bits big-endian.
  void seek(std::uint64_t stream, std::uint64_t offset);

  // Adds the next bytes of the key stream to `in`. `out` may be `in` itself.
  void apply(ByteView in, MutableByteView out);

 private:
  Algorithm algorithm_;
  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> context_;
};

}  // namespace strewfs
