#include "meta/record_cache.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxCachedRecordBytes = 512;

}  // namespace

std::size_t RecordCache::slot_of(std::string_view key) {
  return std::hash<std::string_view>()(key) % kSlots;
}

const Record* RecordCache::find(std::string_view key) const {
  const Record& slot = slots_[slot_of(key)];
  return !key.empty() && slot.key == key ? &slot : nullptr;
}

// The key comes last, so that a failed allocation leaves the slot empty.
void RecordCache::note(std::string_view key, std::optional<std::string_view> value) {
  Record& slot = slots_[slot_of(key)];
  slot.key.clear();
  if (key.size() + value.value_or("").size() > kMaxCachedRecordBytes) return;
  slot.value = value;
  slot.key = key;
}

}  // namespace strewfs
