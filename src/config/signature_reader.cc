#include "config/signature_reader.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxKeyFileBytes = 64 * kKiB;

Secret read_pem(const Setting& setting) {
  const std::string path = setting.path();
  try {
    return Secret(read_file(path, kMaxKeyFileBytes));
  } catch (const Error& error) {
    setting.refuse("cannot be read ({}); name a PEM file", printable(error.what()));
  }
}

std::optional<SignatureKey> read_key(const std::optional<Setting>& setting,
                                     SignatureKey (*from_pem)(std::string_view)) {
  if (!setting) return std::nullopt;
  const Secret pem = read_pem(*setting);
  try {
    return from_pem(pem.reveal());
  } catch (const Error& error) {
    setting->refuse("{}", error.what());
  }
}

}  // namespace

SignatureKey read_signature(const Setting& section) {
  section.check_keys(kSignatureKeys);
  const std::optional<Setting> public_file = section.find("public_key_file");
  const auto private_key = read_key(section.find("key_file"), SignatureKey::from_private_pem);
  const auto public_key = read_key(public_file, SignatureKey::from_public_pem);
  if (!private_key && !public_key) {
    section.refuse("names no key; add `key_file` to write, or `public_key_file` to read");
  }
  if (private_key && public_key && private_key->public_key() != public_key->public_key()) {
    public_file->refuse("does not match \"key_file\"; remove it, since a writer needs only that");
  }
  return private_key ? *private_key : *public_key;
}

}  // namespace strewfs
