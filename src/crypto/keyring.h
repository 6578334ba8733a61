#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "crypto/key.h"

// A volume's keys, by number. Whoever seals asks for the current number, and stores it in the clear
// or in a record. Whoever opens asks by that number. Nobody keeps what it was given, so the ring is
// the one place that a new key must reach.
//
// A key that is asked for and lacking means that the volume has moved on without this process. From
// then on the ring has no current key, so nothing more is sealed, and `writing_ban` says why.
namespace strewfs {

class Random;

// Thread-safe.
class Keyring {
 public:
  // The key that `init` draws, which every volume keeps for good.
  static constexpr std::uint32_t kFirst = 0;

  // One volume key, and a key derived from it for each use.
  struct Keys {
    explicit Keys(const Key& volume_key);

    Key root;
    Key marker;    // authenticates markers
    Key slots;     // the slots' public halves
    Key metadata;  // commits, runs and leases
    Key data;      // stripes
  };

  explicit Keyring(const Key& first) : keys_{Keys(first)} {}

  // The number to seal under. Throws the `writing_ban`.
  std::uint32_t current() const;
  // Throws kFailed if it is lacking, and bans writing. So `number` must be one that is trusted.
  const Keys& at(std::uint64_t number) const;
  std::optional<Error> writing_ban() const;

  // An envelope under the current metadata key, whose number it shows.
  std::string seal(std::string_view label, std::string_view plain, Random& random) const;
  // Nothing if it is not authentic, or has an `unknown_key`.
  std::optional<std::string> open(std::string_view label, std::string_view envelope) const;
  // As `decrypt_within_envelope`, under the key that `salt` names. Throws as `at` does.
  std::string decrypt_within(std::string_view salt, std::uint64_t offset,
                             std::string_view encrypted) const;
  // The number that `envelope` shows, if the ring lacks that key. Anybody can have written it.
  std::optional<std::uint64_t> unknown_key_of(std::string_view envelope) const;

 private:
  const std::vector<Keys> keys_;                         // by number
  mutable std::atomic<std::uint64_t> lacking_ = kFirst;  // kFirst: none was asked for
};

}  // namespace strewfs
