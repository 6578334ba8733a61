#include "crypto/stream_cipher.h"

#include <climits>

#include "base/error.h"
#include "crypto/key.h"
#include "crypto/openssl.h"

namespace strewfs {
namespace {

constexpr std::size_t kAesBlockBytes = 16;
constexpr std::size_t kChachaBlockBytes = 64;

const EVP_CIPHER* cipher_for(StreamCipher::Algorithm algorithm, ByteView key) {
  if (algorithm == StreamCipher::Algorithm::kChacha20) {
    static const EVP_CIPHER* const chacha = fetch_cipher("ChaCha20");
    require(key.size() == 32);
    return chacha;
  }
  static const std::array ciphers = {fetch_cipher("AES-128-CTR"), fetch_cipher("AES-192-CTR"),
                                     fetch_cipher("AES-256-CTR")};
  require(key.size() == 16 || key.size() == 24 || key.size() == 32);
  return ciphers.at((key.size() - 16) / 8);
}

void put_big_endian(std::uint64_t value, MutableByteView out) {
  for (std::size_t i = out.size(); i-- > 0; value >>= 8) out[i] = static_cast<std::uint8_t>(value);
}

void put_little_endian(std::uint64_t value, MutableByteView out) {
  for (std::size_t i = 0; i < out.size(); ++i) out[i] = static_cast<std::uint8_t>(value >> (8 * i));
}

}  // namespace

StreamCipher::StreamCipher(Algorithm algorithm, ByteView key)
    : algorithm_(algorithm), context_(make_cipher_context().release(), EVP_CIPHER_CTX_free) {
  const Start zeros{};
  check_openssl(EVP_EncryptInit_ex2(context_.get(), cipher_for(algorithm, key), key.data(),
                                    zeros.data(), nullptr));
}

void StreamCipher::start_at(const Start& start) {
  check_openssl(EVP_EncryptInit_ex2(context_.get(), nullptr, nullptr, start.data(), nullptr));
}

void StreamCipher::seek(std::uint64_t stream, std::uint64_t offset) {
  const bool aes = algorithm_ == Algorithm::kAesCtr;
  const std::size_t block_bytes = aes ? kAesBlockBytes : kChachaBlockBytes;
  const std::uint64_t block = offset / block_bytes;
  Start start{};
  if (aes) {
    put_big_endian(stream, MutableByteView(start).first(8));
    put_big_endian(block, MutableByteView(start).last(8));
  } else {
    require(block <= UINT32_MAX);
    put_little_endian(block, MutableByteView(start).first(4));
    put_big_endian(stream, MutableByteView(start).last(8));
  }
  start_at(start);

  std::array<std::uint8_t, kChachaBlockBytes> spare{};
  const MutableByteView skipped = MutableByteView(spare).first(offset % block_bytes);
  apply(skipped, skipped);
  wipe(skipped);
}

void StreamCipher::apply(ByteView in, MutableByteView out) {
  require(in.size() <= out.size() && in.size() <= INT_MAX);
  if (in.empty()) return;
  int written = 0;
  check_openssl(EVP_EncryptUpdate(context_.get(), out.data(), &written, in.data(),
                                  static_cast<int>(in.size())));
}

}  // namespace strewfs
