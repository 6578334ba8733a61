#include "stripe/cache/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "base/error.h"
#include "base/log.h"
#include "base/wire.h"
#include "crypto/gcm.h"
#include "crypto/hash.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kSlotBytes = DiskCache::kBlockBytes + kEnvelopeOverhead;

Descriptor open_at_most(const std::string& path, std::uint64_t size_bytes) {
  Descriptor file = open_file(path, O_RDWR | O_CREAT | O_NOFOLLOW);
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_errno("cannot examine " + path);
  if (std::cmp_greater(status.st_size, size_bytes) &&
      ftruncate(file.get(), static_cast<off_t>(size_bytes)) != 0) {
    fail_errno("cannot shrink " + path);
  }
  return file;
}

template <typename T>
MutableByteView bytes_of(std::span<T> items) {
  return {reinterpret_cast<std::uint8_t*>(items.data()), items.size_bytes()};
}

}  // namespace

DiskCache::DiskCache(const DiskCacheConfig& config, const Key& data_key, Random& random)
    : sealing_key_(data_key.derive("strewfs cache blocks")),
      naming_key_(data_key.derive("strewfs cache names")),
      random_(random),
      slots_(config.size_bytes / (kSlotBytes + sizeof(Slot))) {
  make_directories(config.directory);
  blocks_ = open_at_most(config.directory + "/strewfs-cache.blocks", slots_.size() * kSlotBytes);
  index_ = open_at_most(config.directory + "/strewfs-cache.index", slots_.size() * sizeof(Slot));
  load_index();
}

void DiskCache::load_index() {
  if (slots_.empty()) return;
  read_fully_at(index_.get(), 0, bytes_of(std::span(slots_)));
  for (std::size_t index = slots_.size(); index-- > 0;) {
    Slot& slot = slots_[index];
    const bool usable = slot.name != 0 && slot.size_bytes <= kSlotBytes;
    if (usable && slot_by_name_.emplace(slot.name, index).second) continue;
    slot = {};
    empty_slots_.push_back(index);
  }
  // Where the hand stood is not kept, and it must not evict the same slots after every mount.
  hand_ = random_.draw<std::size_t>() % slots_.size();
}

std::uint64_t DiskCache::name_of(const std::string& label) const {
  const Digest digest = hmac_sha256(naming_key_.view(), as_bytes(label));
  std::uint64_t name = 0;
  std::memcpy(&name, digest.data(), sizeof name);
  return name | 1;
}

std::optional<std::string> DiskCache::get(const StripeId& stripe, std::uint64_t block) {
  const std::string label = to_wire(stripe, block);
  const std::uint64_t name = name_of(label);
  Lock lock(mutex_);
  const auto found = slot_by_name_.find(name);
  if (found == slot_by_name_.end()) return std::nullopt;
  const std::size_t slot = found->second;
  slots_[slot].recently_used = 1;
  std::string envelope(slots_[slot].size_bytes, '\0');
  lock.unlock();

  try {
    read_fully_at(blocks_.get(), slot * kSlotBytes, bytes_of(std::span(envelope)));
    if (auto bytes = open_envelope(sealing_key_, label, envelope)) return bytes;
  } catch (const Error& error) {
    log::debug("disk_cache: {}", error.what());
  }
  lock.lock();
  if (slots_[slot].name == name) {
    clear(slot);
    empty_slots_.push_back(slot);
  }
  return std::nullopt;
}

void DiskCache::put(const StripeId& stripe, std::uint64_t block, ByteView bytes) {
  require(bytes.size() <= kBlockBytes);
  const std::string label = to_wire(stripe, block);
  const std::string envelope = seal_envelope(sealing_key_, label, as_text(bytes), random_);
  Slot entry{name_of(label), static_cast<std::uint32_t>(envelope.size())};

  Lock lock(mutex_);
  if (slots_.empty() || slot_by_name_.contains(entry.name)) return;
  const std::size_t slot = take_slot();
  lock.unlock();
  try {
    write_fully_at(blocks_.get(), slot * kSlotBytes, as_bytes(envelope));
    write_fully_at(index_.get(), slot * sizeof entry, bytes_of(std::span(&entry, 1)));
  } catch (const Error& error) {
    log::debug("disk_cache: {}", error.what());
    return;  // the hand will come to this slot again
  }
  lock.lock();
  clear(slot);
  if (slot_by_name_.emplace(entry.name, slot).second) slots_[slot] = entry;
}

// The clock algorithm: a block that was read since the hand last passed gets another lap.
std::size_t DiskCache::take_slot() {
  if (!empty_slots_.empty()) {
    const std::size_t slot = empty_slots_.back();
    empty_slots_.pop_back();
    return slot;
  }
  for (;;) {
    const std::size_t slot = std::exchange(hand_, (hand_ + 1) % slots_.size());
    if (std::exchange(slots_[slot].recently_used, 0) != 0) continue;
    clear(slot);
    return slot;
  }
}

void DiskCache::clear(std::size_t slot) {
  slot_by_name_.erase(std::exchange(slots_[slot], {}).name);
}

}  // namespace strewfs
