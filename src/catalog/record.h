#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace strewfs {

// The catalog as it is stored: values by key. A key's first byte is its table.
enum class Table : std::uint8_t {
  kSetting = 1,
  kStripe = 2,
  kCondemned = 3,
  kSnapshot = 4,
  // From here on: the file tree, which is what a snapshot keeps.
  kInode = 16,
  kEntry = 17,
  kExtent = 18,
  kXattr = 19,
};

struct Record {
  std::string key;
  std::optional<std::string> value;  // nothing: the key is deleted
};

// The last word on each key that changed.
using Changes = std::map<std::string, std::optional<std::string>, std::less<>>;

}  // namespace strewfs
