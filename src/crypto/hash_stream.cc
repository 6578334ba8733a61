#include "crypto/hash_stream.h"

#include "crypto/openssl.h"

namespace strewfs {

Sha256Stream::Sha256Stream() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  check_openssl(context_ ? EVP_DigestInit_ex2(context_.get(), algorithm, nullptr) : 0);
}

void Sha256Stream::add(ByteView bytes) {
  check_openssl(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
}

Digest Sha256Stream::finish() && {
  Digest digest{};
  check_openssl(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr));
  return digest;
}

}  // namespace strewfs
