#include "crypto/key_pair.h"

#include <openssl/err.h>

#include "base/error.h"
#include "crypto/gcm.h"
#include "crypto/openssl.h"

namespace strewfs {
namespace {

using X25519Key = Handle<EVP_PKEY, EVP_PKEY_free>;

X25519Key import_half(decltype(EVP_PKEY_new_raw_public_key)* import, ByteView half) {
  X25519Key key(import(EVP_PKEY_X25519, nullptr, half.data(), half.size()));
  check_openssl(key ? 1 : 0);
  return key;
}

// Nothing if `theirs` is a point of low order, on which everybody agrees.
std::optional<Key> agree(const Key& private_half, const PublicHalf& theirs) {
  const X25519Key own = import_half(EVP_PKEY_new_raw_private_key, private_half.view());
  const X25519Key peer = import_half(EVP_PKEY_new_raw_public_key, theirs);
  const Handle<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(EVP_PKEY_CTX_new(own.get(), nullptr));
  check_openssl(EVP_PKEY_derive_init(context.get()));
  check_openssl(EVP_PKEY_derive_set_peer(context.get(), peer.get()));
  Key shared;
  std::size_t size = Key::kSize;
  if (EVP_PKEY_derive(context.get(), shared.mutable_view().data(), &size) > 0) return shared;
  ERR_clear_error();
  return std::nullopt;
}

Key sealing_key(const Key& shared, const PublicHalf& sender, const PublicHalf& recipient) {
  return shared.derive("strewfs sealed",
                       as_bytes(std::string(as_text(sender)) += as_text(recipient)));
}

}  // namespace

PublicHalf public_half_of(const Key& private_half) {
  const X25519Key pair = import_half(EVP_PKEY_new_raw_private_key, private_half.view());
  PublicHalf half{};
  std::size_t size = half.size();
  check_openssl(EVP_PKEY_get_raw_public_key(pair.get(), half.data(), &size));
  return half;
}

std::string seal_to(const PublicHalf& recipient, std::string_view label, std::string_view plain,
                    Random& random) {
  const Key private_half = random.draw_key();
  const PublicHalf sender = public_half_of(private_half);
  const std::optional<Key> shared = agree(private_half, recipient);
  if (!shared) fail(Fault::kCorrupt, "a public key is malformed");
  return std::string(as_text(sender)) +
         seal_envelope(sealing_key(*shared, sender, recipient), label, plain, random);
}

std::optional<std::string> open_sealed(const Key& private_half, std::string_view label,
                                       std::string_view sealed) {
  PublicHalf sender{};
  if (sealed.size() < sender.size()) return std::nullopt;
  copy_bytes(as_bytes(sealed).first(sender.size()), sender);
  const std::optional<Key> shared = agree(private_half, sender);
  if (!shared) return std::nullopt;
  return open_envelope(sealing_key(*shared, sender, public_half_of(private_half)), label,
                       sealed.substr(sender.size()));
}

}  // namespace strewfs
