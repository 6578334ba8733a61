#include "keys/commit_signer.h"

#include <algorithm>

#include "base/error.h"
#include "base/wire.h"
#include "pool/numbered_names.h"

namespace strewfs {
namespace {

constexpr std::string_view kPurpose = "strewfs commit";
// The signature's length ends the object, big-endian.
constexpr std::size_t kLengthBytes = 2;

}  // namespace

bool CommitSigner::needs_signature(const ObjectName& name) const {
  return key_ && name.starts_with(kLogFolder);
}

std::string CommitSigner::statement(const ObjectName& name, std::string_view envelope) const {
  return to_wire(kPurpose, volume_, name, sha2(key_->hash(), as_bytes(envelope)));
}

std::string CommitSigner::sign(const ObjectName& name, std::string envelope) const {
  require_private_key(key_);
  if (!needs_signature(name)) return envelope;
  const std::string signature = key_->sign(statement(name, envelope));
  envelope += signature;
  envelope += static_cast<char>(signature.size() >> 8);
  envelope += static_cast<char>(signature.size());
  return envelope;
}

std::string_view CommitSigner::envelope_of(const ObjectName& name, std::string_view object) const {
  if (!needs_signature(name)) return object;
  if (object.size() < kLengthBytes) return {};
  const ByteView length = as_bytes(object).last(kLengthBytes);
  const std::size_t trailer_bytes = (length[0] << 8 | length[1]) + kLengthBytes;
  return object.substr(0, object.size() - std::min(trailer_bytes, object.size()));
}

bool CommitSigner::accepts(const ObjectName& name, std::string_view object) const {
  if (!needs_signature(name)) return true;
  const std::string_view envelope = envelope_of(name, object);
  if (envelope.empty()) return false;
  object.remove_suffix(kLengthBytes);
  return key_->verify(statement(name, envelope), object.substr(envelope.size()));
}

std::string CommitSigner::digest_of(const ObjectName& name, std::string_view object) const {
  return hash(envelope_of(name, object));
}

std::string CommitSigner::hash(std::string_view bytes) const {
  return sha2(key_ ? key_->hash() : HashKind::kSha256, as_bytes(bytes));
}

void require_private_key(const std::optional<SignatureKey>& key) {
  if (!key || key->can_sign()) return;
  fail(Fault::kFailed,
       "the config holds only the public key, so it can only read; to write, name the private key "
       "by `key_file` under `signature:`");
}

std::string find_key_mismatch(const std::optional<SignatureKey>& key, std::string_view public_key) {
  if (public_key == (key ? key->public_key() : std::string())) return "";
  if (!key) {
    return fmt::format(
        "this volume is signed, by key {}; add `signature:` to the config, with `key_file` to "
        "write or `public_key_file` to read",
        fingerprint_of(public_key));
  }
  if (public_key.empty()) {
    return "the config expects a signed volume, but this one is not signed: it was made without "
           "`signature`, or has been stripped; if it was made so, remove `signature` from the "
           "config";
  }
  return fmt::format(
      "this volume is signed by key {}, but the config names key {}; name the key that it was made "
      "with, and if this is that key, do not trust the backends",
      fingerprint_of(public_key), fingerprint_of(key->public_key()));
}

}  // namespace strewfs
