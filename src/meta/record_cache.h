#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "meta/record.h"

namespace strewfs {

// The small records that the database has lately read or written, and the keys that it has found
// absent. One operation asks for the same few again and again, and a request for a file mostly
// follows another for that file. Each key has one slot, so the cache holds at most about 1 MiB.
// Not thread-safe.
class RecordCache {
 public:
  // Null if nothing is known of the key.
  const Record* find(std::string_view key) const;
  // Call it with every change, too. With no `value`, the key is absent.
  void note(std::string_view key, std::optional<std::string_view> value);
  void clear() { slots_ = {}; }

 private:
  static constexpr std::size_t kSlots = 1024;
  static std::size_t slot_of(std::string_view key);

  std::array<Record, kSlots> slots_;  // no record has an empty key
};

}  // namespace strewfs
