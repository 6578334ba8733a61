#include "meta/page_file.h"

#include <algorithm>
#include <filesystem>

#include "base/buffer.h"
#include "base/log.h"
#include "base/wire.h"
#include "crypto/random.h"

namespace strewfs {
namespace {

constexpr std::string_view kSealsLabel = "catalog pages 2";

std::uint64_t offset_of(std::uint32_t slot) {
  return std::uint64_t{slot} * PageFile::kPageSize;
}

}  // namespace

void PageFile::Checkpoint::store(Disk& disk, const std::string& pages_path, bool is_durable) const {
  const std::string path = seals_path(pages_path);
  const std::string draft = path + ".new";
  const std::unique_ptr<DiskFile> file = disk.open(draft, Disk::Mode::kCreateEmpty);
  file->write(0, as_bytes(encode_seals(key, note, seals)));
  if (is_durable) {
    pages->sync();
    file->sync();
  }
  disk.rename(draft, path);
  if (is_durable) disk.sync_directory(std::filesystem::path(path).parent_path());
}

std::string PageFile::encode_seals(const Key& key, const std::string& note,
                                   const std::vector<Seal>& seals) {
  return seal_envelope(key, kSealsLabel, to_wire(note, seals), kernel_random());
}

PageFile::PageFile(Disk& disk, const std::string& path, const Key& key,
                   std::uint64_t max_waiting_bytes)
    : file_(path.empty() ? make_disk_file(open_temporary_file(), "a temporary file")
                         : disk.open(path, Disk::Mode::kUpdateOrCreate)),
      key_(key),
      gcm_(key.derive("strewfs catalog page").view()),
      nonce_high_(kernel_random().draw<std::uint32_t>()),
      nonce_low_(kernel_random().draw<std::uint64_t>()),
      max_waiting_bytes_(max_waiting_bytes) {
  if (path.empty()) return;
  try {
    take_over(disk, path);
  } catch (const Error& error) {
    log::debug("the local catalog will be rebuilt: {}", error.what());
    seals_.clear();
    note_.clear();
  }
  keep(kept_);
  find_free_slots();
}

void PageFile::take_over(Disk& disk, const std::string& path) {
  const std::unique_ptr<DiskFile> seals_file = disk.open(seals_path(path), Disk::Mode::kRead);
  Bytes envelope(seals_file->size_bytes());
  seals_file->read(0, envelope);
  const auto plain = open_envelope(key_, kSealsLabel, as_text(envelope));
  if (!plain) fail(Fault::kCorrupt, "it is damaged, or another volume's");
  WireReader wire(*plain);
  wire(note_, seals_);

  std::vector<std::pair<std::uint32_t, std::uint32_t>> pages_by_slot;
  for (std::uint32_t page = 0; page < page_count(); ++page) {
    if (seals_[page].is_written()) pages_by_slot.emplace_back(seals_[page].slot, page);
  }
  std::ranges::sort(pages_by_slot);
  const Buffer batch(kMiB);
  Range held;
  for (const auto& [slot, page] : pages_by_slot) {
    const std::uint64_t offset = offset_of(slot);
    if (offset + kPageSize > held.end()) held = {offset, file_->read(offset, batch.view())};
    if (held.size < kPageSize) fail(Fault::kCorrupt, "it is cut short");
    decrypt(page, batch.view().subspan(offset - held.offset, kPageSize));
  }
}

void PageFile::decrypt(std::uint64_t page, MutableByteView bytes) {
  const Seal& seal = seals_.at(page);
  if (!gcm_.decrypt(seal.nonce, {}, bytes, seal.tag, bytes)) {
    fail(Fault::kCorrupt, "page {} is damaged", page);
  }
}

void PageFile::read(std::uint64_t page, MutableByteView out) {
  require(out.size() == kPageSize);
  if (const auto waiting = waiting_.find(page); waiting != waiting_.end()) {
    copy_bytes(waiting->second, out);
  } else if (page >= page_count() || !seals_[page].is_written()) {
    // SQLite never writes a page that it freed while in memory, nor its lock page at 1 GiB.
    std::ranges::fill(out, 0);
  } else {
    file_->read(offset_of(seals_[page].slot), out);
    decrypt(page, out);
  }
}

std::uint32_t PageFile::take_slot() {
  if (free_slots_.empty()) return slot_count_++;
  const std::uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void PageFile::put(std::uint64_t page, ByteView bytes) {
  std::array<std::uint8_t, kPageSize> encrypted;  // NOLINT(*-member-init): filled below
  Seal& seal = seals_[page];
  if (!seal.is_written() || is_kept(seal.slot)) seal.slot = take_slot();
  seal.nonce = make_nonce(nonce_high_, nonce_low_++);
  seal.tag = gcm_.encrypt(seal.nonce, {}, bytes, encrypted);
  file_->write(offset_of(seal.slot), encrypted);
}

void PageFile::write(std::uint64_t page, ByteView bytes) {
  require(bytes.size() == kPageSize);
  if (page >= page_count()) seals_.resize(page + 1);
  try {
    put(page, bytes);
    waiting_.erase(page);
  } catch (const Error&) {
    if (waiting_.size() * kPageSize >= max_waiting_bytes_) throw;
    waiting_[page].assign(bytes.begin(), bytes.end());
  }
}

void PageFile::write_waiting() {
  for (; !waiting_.empty(); waiting_.erase(waiting_.begin())) {
    put(waiting_.begin()->first, waiting_.begin()->second);
  }
}

// The slots of the pages that go are found free at the next checkpoint.
void PageFile::truncate(std::uint64_t page_count) {
  seals_.resize(page_count);
  waiting_.erase(waiting_.lower_bound(page_count), waiting_.end());
}

void PageFile::keep(std::vector<bool>& slots) const {
  for (const Seal& seal : seals_) {
    if (!seal.is_written()) continue;
    if (seal.slot >= slots.size()) slots.resize(seal.slot + 1);
    slots[seal.slot] = true;
  }
}

void PageFile::find_free_slots() {
  std::vector<bool> used = kept_;
  keep(used);
  slot_count_ = used.size();
  free_slots_.clear();
  for (std::uint32_t slot = slot_count_; slot-- > 0;) {
    if (!used[slot]) free_slots_.push_back(slot);
  }
  try {
    if (file_->size_bytes() > offset_of(slot_count_)) file_->truncate(offset_of(slot_count_));
  } catch (const Error& error) {
    log::debug("the local catalog stays larger than it need be: {}", error.what());
  }
}

PageFile::Checkpoint PageFile::begin_checkpoint(const std::string& note) {
  write_waiting();
  newest_.clear();
  keep(newest_);
  keep(kept_);
  return {file_, key_, note, seals_};
}

void PageFile::end_checkpoint() {
  kept_ = std::exchange(newest_, {});
  find_free_slots();
}

}  // namespace strewfs
