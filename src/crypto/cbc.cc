#include "crypto/cbc.h"

#include <climits>

#include "base/error.h"
#include "crypto/openssl.h"

namespace strewfs {
namespace {

constexpr int kSameDirection = -1;

const EVP_CIPHER* cbc_for(ByteView key) {
  static const std::array ciphers = {fetch_cipher("AES-128-CBC"), fetch_cipher("AES-192-CBC"),
                                     fetch_cipher("AES-256-CBC")};
  require(key.size() == 16 || key.size() == 24 || key.size() == 32);
  return ciphers.at((key.size() - 16) / 8);
}

}  // namespace

Cbc::Cbc(Direction direction, ByteView key)
    : context_(make_cipher_context().release(), EVP_CIPHER_CTX_free) {
  check_openssl(EVP_CipherInit_ex2(context_.get(), cbc_for(key), key.data(), nullptr,
                                   direction == Direction::kEncrypt ? 1 : 0, nullptr));
  check_openssl(EVP_CIPHER_CTX_set_padding(context_.get(), 0));
}

void Cbc::run(const Block& iv, ByteView in, MutableByteView out) {
  require(in.size() % kBlockBytes == 0 && in.size() <= out.size() && in.size() <= INT_MAX);
  if (in.empty()) return;
  check_openssl(
      EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, iv.data(), kSameDirection, nullptr));
  const auto size = static_cast<int>(in.size());
  int written = 0;
  check_openssl(EVP_CipherUpdate(context_.get(), out.data(), &written, in.data(), size));
  require(written == size);
}

}  // namespace strewfs
