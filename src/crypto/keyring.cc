#include "crypto/keyring.h"

#include "crypto/gcm.h"

namespace strewfs {
namespace {

// An envelope's salt starts with this, and then the key's number, big-endian.
constexpr std::string_view kNumberedSalt = "strewkey";
constexpr std::size_t kKeyNumberBytes = 8;

std::string salt_start_for(std::uint64_t number) {
  std::string start(kNumberedSalt);
  for (int shift = 56; shift >= 0; shift -= 8) start += static_cast<char>(number >> shift);
  return start;
}

// Format 1 has wholly random salts, and only the first key.
std::uint64_t key_number_in(std::string_view envelope) {
  if (envelope.size() < kEnvelopeSaltBytes || !envelope.starts_with(kNumberedSalt)) {
    return Keyring::kFirst;
  }
  std::uint64_t number = 0;
  for (const std::uint8_t byte : as_bytes(envelope.substr(kNumberedSalt.size(), kKeyNumberBytes))) {
    number = number << 8 | byte;
  }
  return number;
}

Error lack_of_key(std::uint64_t number) {
  return {Fault::kFailed,
          fmt::format("the volume uses key number {}, which its markers did not give; mount it "
                      "again with its backends online, and if that does not help, upgrade strewfs",
                      number)};
}

}  // namespace

Keyring::Keys::Keys(const Key& volume_key)
    : root(volume_key),
      marker(root.derive("strewfs marker")),
      slots(root.derive("strewfs slots")),
      metadata(root.derive("strewfs metadata")),
      data(root.derive("strewfs data")) {}

std::uint32_t Keyring::current() const {
  if (const std::optional<Error> ban = writing_ban()) throw Error(*ban);
  return static_cast<std::uint32_t>(keys_.size() - 1);
}

const Keyring::Keys& Keyring::at(std::uint64_t number) const {
  if (number < keys_.size()) return keys_[number];
  lacking_ = number;
  throw lack_of_key(number);
}

std::optional<Error> Keyring::writing_ban() const {
  const std::uint64_t lacking = lacking_;
  return lacking == kFirst ? std::nullopt : std::optional(lack_of_key(lacking));
}

std::string Keyring::seal(std::string_view label, std::string_view plain, Random& random) const {
  const std::uint32_t number = current();
  return seal_envelope(keys_[number].metadata, label, plain, random, salt_start_for(number));
}

std::optional<std::string> Keyring::open(std::string_view label, std::string_view envelope) const {
  if (unknown_key_of(envelope)) return std::nullopt;
  return open_envelope(keys_[key_number_in(envelope)].metadata, label, envelope);
}

std::string Keyring::decrypt_within(std::string_view salt, std::uint64_t offset,
                                    std::string_view encrypted) const {
  return decrypt_within_envelope(at(key_number_in(salt)).metadata, salt, offset, encrypted);
}

std::optional<std::uint64_t> Keyring::unknown_key_of(std::string_view envelope) const {
  if (envelope.size() < kEnvelopeOverhead) return std::nullopt;
  const std::uint64_t number = key_number_in(envelope);
  return number < keys_.size() ? std::nullopt : std::optional(number);
}

}  // namespace strewfs
