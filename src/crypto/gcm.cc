#include "crypto/gcm.h"

#include "base/error.h"
#include "crypto/openssl.h"
#include "crypto/random.h"
#include "crypto/stream_cipher.h"

namespace strewfs {
namespace {

// GCM encrypts in counter mode. Under a nonce of zeros its text begins at counter block 2.
constexpr std::uint64_t kKeyStreamBytesBeforeText = 2 * 16;

const EVP_CIPHER* gcm_for(ByteView key) {
  static const std::array ciphers = {fetch_cipher("AES-128-GCM"), fetch_cipher("AES-192-GCM"),
                                     fetch_cipher("AES-256-GCM")};
  require(key.size() == 16 || key.size() == 24 || key.size() == 32);
  return ciphers.at((key.size() - 16) / 8);
}

MutableByteView writable(std::string& text) {
  return {reinterpret_cast<std::uint8_t*>(text.data()), text.size()};
}

}  // namespace

Nonce make_nonce(std::uint32_t high, std::uint64_t low) {
  Nonce nonce{};
  for (std::size_t i = 0; i < 4; ++i) nonce[3 - i] = static_cast<std::uint8_t>(high >> (8 * i));
  for (std::size_t i = 0; i < 8; ++i) nonce[11 - i] = static_cast<std::uint8_t>(low >> (8 * i));
  return nonce;
}

Gcm::Gcm(ByteView key) : context_(make_cipher_context().release(), EVP_CIPHER_CTX_free) {
  check_openssl(EVP_EncryptInit_ex2(context_.get(), gcm_for(key), key.data(), nullptr, nullptr));
}

void Gcm::run(bool encrypting, const Nonce& nonce, ByteView associated, ByteView in,
              MutableByteView out) {
  require(in.size() <= out.size());
  check_openssl(EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, nonce.data(),
                                   encrypting ? 1 : 0, nullptr));
  const auto update = [&](ByteView from, std::uint8_t* to) {
    int written = 0;
    if (from.empty()) return;
    check_openssl(
        EVP_CipherUpdate(context_.get(), to, &written, from.data(), static_cast<int>(from.size())));
  };
  update(associated, nullptr);
  update(in, out.data());
}

Tag Gcm::encrypt(const Nonce& nonce, ByteView associated, ByteView plain, MutableByteView out) {
  run(true, nonce, associated, plain, out);
  Tag tag{};
  int written = 0;
  check_openssl(EVP_CipherFinal_ex(context_.get(), tag.data(), &written));
  check_openssl(EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_GET_TAG, sizeof tag, tag.data()));
  return tag;
}

bool Gcm::decrypt(const Nonce& nonce, ByteView associated, ByteView encrypted, ByteView tag,
                  MutableByteView out) {
  require(tag.size() == sizeof(Tag));
  run(false, nonce, associated, encrypted, out);
  Tag expected{};
  copy_bytes(tag, expected);
  check_openssl(
      EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_SET_TAG, sizeof expected, expected.data()));
  int written = 0;
  return EVP_CipherFinal_ex(context_.get(), expected.data(), &written) > 0;
}

std::string seal_envelope(const Key& key, std::string_view label, std::string_view plain,
                          Random& random, std::string_view salt_start) {
  require(salt_start.size() <= kEnvelopeSaltBytes / 2);
  std::string envelope(plain.size() + kEnvelopeOverhead, '\0');
  const MutableByteView salt = writable(envelope).first(kEnvelopeSaltBytes);
  const MutableByteView body = writable(envelope).subspan(kEnvelopeSaltBytes, plain.size());
  std::ranges::copy(salt_start, envelope.begin());
  random.fill(salt.subspan(salt_start.size()));
  Gcm gcm(key.derive("strewfs envelope", salt).view());
  copy_bytes(gcm.encrypt({}, as_bytes(label), as_bytes(plain), body),
             writable(envelope).last(sizeof(Tag)));
  return envelope;
}

std::optional<std::string> open_envelope(const Key& key, std::string_view label,
                                         std::string_view envelope) {
  if (envelope.size() < kEnvelopeOverhead) return std::nullopt;
  const ByteView bytes = as_bytes(envelope);
  std::string plain(envelope.size() - kEnvelopeOverhead, '\0');
  Gcm gcm(key.derive("strewfs envelope", bytes.first(kEnvelopeSaltBytes)).view());
  if (!gcm.decrypt({}, as_bytes(label), bytes.subspan(kEnvelopeSaltBytes, plain.size()),
                   bytes.last(sizeof(Tag)), writable(plain))) {
    return std::nullopt;
  }
  return plain;
}

std::string decrypt_within_envelope(const Key& key, std::string_view salt, std::uint64_t offset,
                                    std::string_view encrypted) {
  StreamCipher cipher(StreamCipher::Algorithm::kAesCtr,
                      key.derive("strewfs envelope", as_bytes(salt)).view());
  cipher.seek(0, kKeyStreamBytesBeforeText + offset);
  std::string plain(encrypted.size(), '\0');
  cipher.apply(as_bytes(encrypted), writable(plain));
  return plain;
}

}  // namespace strewfs
