#include "fuse/write_overflow.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/buffer.h"
#include "base/error.h"
#include "base/log.h"
#include "crypto/random.h"

namespace strewfs {
namespace {

// A smaller write takes less memory than the thread that it holds.
constexpr std::size_t kLeastParkedBytes = 32 * kKiB;
constexpr std::size_t kParkedPieceBytes = 64 * kKiB;
// The catalog and the journal share the disk, and need it more.
constexpr std::uint64_t kLeastFreeDiskBytes = 512 * kMiB;
constexpr int kMostBeingParked = 2;
constexpr int kPacePauseMicroseconds = 200;
// Two seconds in all, since a busy disk stalls for that long while each request brings a MiB more.
constexpr int kMostPacePauses = 10'000;

}  // namespace

void drop_pages(MutableByteView bytes) {
  const auto page_bytes = static_cast<std::size_t>(getpagesize());
  const auto address = reinterpret_cast<std::uintptr_t>(bytes.data());
  bytes =
      bytes.subspan(std::min<std::size_t>(round_up(address, page_bytes) - address, bytes.size()));
  if (bytes.size() >= page_bytes)
    madvise(bytes.data(), bytes.size() / page_bytes * page_bytes, MADV_DONTNEED);
}

WriteOverflow::Write::Write(WriteOverflow& overflow, MutableByteView request)
    : overflow_(overflow), request_(request) {
  const bool fits = (overflow.held_bytes_ += request.size()) <= overflow.limit_bytes_;
  if (fits || request.size() < kLeastParkedBytes || request.size() > kMaxWriteBytes) return;
  ++overflow.being_parked_;
  try {
    park();
    drop_pages(request_);
    overflow.held_bytes_ -= request.size();
  } catch (const std::exception& failure) {
    if (slot_) overflow.free_slot(*std::exchange(slot_, std::nullopt));
    log::debug("a write waits in memory: {}", failure.what());
  }
  --overflow.being_parked_;
}

WriteOverflow::Write::~Write() {
  if (slot_) {
    drop_pages(request_);
    overflow_.free_slot(*slot_);
  } else {
    overflow_.held_bytes_ -= request_.size();
  }
}

void WriteOverflow::Write::park() {
  slot_ = overflow_.take_slot();
  number_ = ++overflow_.parked_count_;
  Gcm cipher(overflow_.key_.view());
  const Buffer scratch(kParkedPieceBytes);
  for (std::size_t at = 0; at < request_.size(); at += kParkedPieceBytes) {
    const ByteView plain = request_.subspan(at, std::min(kParkedPieceBytes, request_.size() - at));
    const MutableByteView sealed = scratch.view().first(plain.size());
    tags_.push_back(cipher.encrypt(make_nonce(at, number_), {}, plain, sealed));
    write_fully_at(overflow_.file_.get(), (*slot_ * kMaxWriteBytes) + at, sealed);
  }
}

ByteView WriteOverflow::Write::bytes() {
  if (!slot_) return request_;
  bool is_whole =
      read_fully_at(overflow_.file_.get(), *slot_ * kMaxWriteBytes, request_) == request_.size();
  Gcm cipher(overflow_.key_.view());
  for (std::size_t at = 0; is_whole && at < request_.size(); at += kParkedPieceBytes) {
    const MutableByteView piece =
        request_.subspan(at, std::min(kParkedPieceBytes, request_.size() - at));
    is_whole =
        cipher.decrypt(make_nonce(at, number_), {}, piece, tags_[at / kParkedPieceBytes], piece);
  }
  if (!is_whole) {
    fail(Fault::kFailed, "a write that waited in {} came back changed; check that disk",
         overflow_.directory_);
  }
  return request_;
}

WriteOverflow::WriteOverflow(std::string directory, std::uint64_t limit_bytes)
    : directory_(std::move(directory)),
      limit_bytes_(std::max<std::uint64_t>(limit_bytes, 2 * kMaxWriteBytes)),
      key_(kernel_random().draw_key()) {}

// libfuse cancels a thread that waits for a request, so this waits with nothing to clean up.
void WriteOverflow::keep_pace() const {
  for (int pauses = 0; being_parked_ >= kMostBeingParked && pauses < kMostPacePauses; ++pauses) {
    usleep(kPacePauseMicroseconds);
  }
}

std::uint32_t WriteOverflow::take_slot() {
  const Lock lock(mutex_);
  if (!free_slots_.empty()) {
    const std::uint32_t slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
  }
  if (!file_) file_ = open_file(directory_, O_TMPFILE | O_RDWR);
  struct statvfs disk{};
  if (fstatvfs(file_.get(), &disk) != 0 || disk.f_bavail * disk.f_frsize < kLeastFreeDiskBytes) {
    fail(Fault::kFailed, "{} is short of space", directory_);
  }
  free_slots_.reserve(slot_count_ + 1);  // so that freeing a slot cannot fail
  return slot_count_++;
}

void WriteOverflow::free_slot(std::uint32_t slot) {
  const Lock lock(mutex_);
  free_slots_.push_back(slot);
  if (free_slots_.size() < slot_count_) return;
  free_slots_.clear();
  slot_count_ = 0;
  file_ = Descriptor();
}

}  // namespace strewfs
