#include "meta/page_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "base/buffer.h"
#include "base/error.h"
#include "base/log.h"
#include "base/wire.h"
#include "crypto/random.h"

namespace strewfs {
namespace {

// The file ends with the seals in an envelope, then the number of pages in decimal digits.
constexpr std::size_t kCountDigits = 16;
constexpr std::string_view kSealsLabel = "catalog pages 1";

}  // namespace

PageFile::PageFile(const std::string& path, const Key& key)
    : file_(path.empty() ? open_temporary_file() : open_file(path, O_RDWR | O_CREAT)),
      key_(key),
      gcm_(key.derive("strewfs catalog page").view()),
      nonce_high_(kernel_random().draw<std::uint32_t>()),
      nonce_low_(kernel_random().draw<std::uint64_t>()) {
  try {
    take_over();
  } catch (const Error& error) {
    log::debug("the local catalog will be rebuilt: {}", error.what());
    seals_.clear();
    note_.clear();
  }
  truncate(page_count());
}

void PageFile::take_over() {
  const auto file_size = static_cast<std::uint64_t>(lseek(file_.get(), 0, SEEK_END));
  std::array<std::uint8_t, kCountDigits> digits{};
  if (file_size < digits.size()) fail(Fault::kCorrupt, "it is empty");
  const std::uint64_t seals_end = file_size - digits.size();
  read_fully_at(file_.get(), seals_end, digits);
  const std::uint64_t pages = std::strtoull(std::string(as_text(digits)).c_str(), nullptr, 10);
  const std::uint64_t seals_start = pages * kPageSize;
  if (seals_start > seals_end || seals_end - seals_start > pages * sizeof(Seal) + kPageSize) {
    fail(Fault::kCorrupt, "it was not closed");
  }

  Bytes envelope(seals_end - seals_start);
  read_fully_at(file_.get(), seals_start, envelope);
  const auto plain = open_envelope(key_, kSealsLabel, as_text(envelope));
  if (!plain) fail(Fault::kCorrupt, "it is damaged, or another volume's");
  WireReader wire(*plain);
  wire(note_, seals_);

  const Buffer batch(kMiB);
  for (std::uint64_t page = 0; page < page_count(); ++page) {
    const std::uint64_t offset = page * kPageSize;
    if (offset % batch.size() == 0) read_fully_at(file_.get(), offset, batch.view());
    decrypt(page, batch.view().subspan(offset % batch.size(), kPageSize));
  }
}

void PageFile::decrypt(std::uint64_t page, MutableByteView bytes) {
  const Seal& seal = seals_.at(page);
  // SQLite never writes a page that it freed while in memory, nor its lock page at 1 GiB.
  if (seal.tag == Tag{}) {
    std::ranges::fill(bytes, 0);
  } else if (!gcm_.decrypt(seal.nonce, {}, bytes, seal.tag, bytes)) {
    fail(Fault::kCorrupt, "page {} is damaged", page);
  }
}

void PageFile::read(std::uint64_t page, MutableByteView out) {
  require(out.size() == kPageSize);
  if (page >= page_count()) {
    std::fill(out.begin(), out.end(), 0);
    return;
  }
  read_fully_at(file_.get(), page * kPageSize, out);
  decrypt(page, out);
}

void PageFile::write(std::uint64_t page, ByteView bytes) {
  require(bytes.size() == kPageSize);
  if (page >= page_count()) seals_.resize(page + 1);
  std::array<std::uint8_t, kPageSize> encrypted;  // NOLINT(*-member-init): filled below
  const Nonce nonce = make_nonce(nonce_high_, nonce_low_++);
  seals_[page] = {nonce, gcm_.encrypt(nonce, {}, bytes, encrypted)};
  write_fully_at(file_.get(), page * kPageSize, encrypted);
}

void PageFile::truncate(std::uint64_t page_count) {
  seals_.resize(page_count);
  if (ftruncate(file_.get(), static_cast<off_t>(page_count * kPageSize)) != 0) {
    fail_errno("cannot truncate");
  }
}

void PageFile::close(const std::string& note) {
  // No fsync: if a crash loses any page, the seals will not match.
  const std::string trailer =
      seal_envelope(key_, kSealsLabel, to_wire(note, seals_), kernel_random()) +
      fmt::format("{:0{}}", page_count(), kCountDigits);
  write_fully_at(file_.get(), page_count() * kPageSize, as_bytes(trailer));
}

}  // namespace strewfs
