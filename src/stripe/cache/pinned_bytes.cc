#include "stripe/cache/pinned_bytes.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/buffer.h"
#include "base/error.h"
#include "base/log.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxOpenCopies = 64;  // each holds a descriptor
constexpr std::uint64_t kTrimPieceBytes = kMiB;
// A twentieth of the disk is left free, but no more than this.
constexpr std::uint64_t kMostSparedDiskBytes = kGiB;

// Copies what `from` holds of `range`, and can read.
void copy_range(StripeCopy& from, StripeCopy& to, Range range) {
  const Buffer buffer(std::min(range.size, kTrimPieceBytes));
  std::vector<Range> gaps = from.lacking(range);
  gaps.push_back({range.end(), 0});
  std::uint64_t at = range.offset;
  for (const Range gap : gaps) {
    while (at < gap.offset) {
      const MutableByteView piece = buffer.view().first(std::min(gap.offset - at, kTrimPieceBytes));
      if (from.read(at, piece, true) == StripeCopy::Outcome::kRead) to.add(at, piece);
      at += piece.size();
    }
    at = gap.end();
  }
}

}  // namespace

void PinnedBytes::locate(std::string directory, const Key& key) {
  directory_ = std::move(directory);
  key_ = key;
}

void PinnedBytes::set_use(Use use) {
  const Lock lock(mutex_);
  if (use_.exchange(use) == Use::kRead) open_.clear();
}

std::string PinnedBytes::path_of(StripeNumber stripe) const {
  return fmt::format("{}/{:016x}", directory_, static_cast<std::uint64_t>(stripe));
}

// One that is in use stays open, since two for one file would write over each other.
std::shared_ptr<StripeCopy> PinnedBytes::copy_of(StripeNumber stripe) {
  const Lock lock(mutex_);
  if (!open_.contains(stripe) && open_.size() >= kMaxOpenCopies) {
    const auto idlest = std::ranges::min_element(open_, {}, [](const auto& open) {
      return std::pair(open.second.copy.use_count() > 1, open.second.last_use);
    });
    if (idlest->second.copy.use_count() == 1) open_.erase(idlest);
  }
  OpenCopy& open = open_[stripe];
  if (!open.copy) open.copy = std::make_shared<StripeCopy>(path_of(stripe), stripe, key_, random_);
  open.last_use = ++uses_;
  return open.copy;
}

bool PinnedBytes::read(StripeNumber stripe, std::uint64_t offset, MutableByteView out) {
  if (use_ == Use::kNone) return false;
  const StripeCopy::Outcome outcome = copy_of(stripe)->read(offset, out, use_ == Use::kKeep);
  if (outcome == StripeCopy::Outcome::kDamaged) {
    const Lock lock(mutex_);
    if (damaged_.insert(stripe).second) {
      log::warning("{} is damaged, so its pinned data is fetched again", path_of(stripe));
    }
  }
  return outcome == StripeCopy::Outcome::kRead;
}

bool PinnedBytes::holds(StripeBytes wanted) {
  return use_ != Use::kNone && lacking(wanted).empty();
}

std::vector<Range> PinnedBytes::lacking(StripeBytes wanted) {
  return copy_of(wanted.stripe)->lacking(wanted.range);
}

std::uint64_t PinnedBytes::room_bytes() const {
  struct statvfs disk{};
  if (statvfs(directory_.c_str(), &disk) != 0) fail_errno("cannot examine " + directory_);
  const std::uint64_t block_bytes = disk.f_frsize;
  const std::uint64_t free_bytes = disk.f_bavail * block_bytes;
  return free_bytes -
         std::min({free_bytes, disk.f_blocks * block_bytes / 20, kMostSparedDiskBytes});
}

void PinnedBytes::add(StripeNumber stripe, std::uint64_t offset, ByteView bytes) {
  if (room_bytes() < bytes.size()) {
    fail(Fault::kFull, "the disk of {} is nearly full; free some of it, or unpin something",
         directory_);
  }
  copy_of(stripe)->add(offset, bytes);
  const Lock lock(mutex_);
  unsynced_.insert(stripe);
}

void PinnedBytes::offer(StripeNumber stripe, std::uint64_t offset, ByteView bytes) noexcept {
  try {
    add(stripe, offset, bytes);
  } catch (const std::exception& error) {
    log::debug("pinned data: {}", error.what());
  }
}

void PinnedBytes::sync() {
  Lock lock(mutex_);
  const std::set<StripeNumber> stripes = std::exchange(unsynced_, {});
  lock.unlock();
  for (const StripeNumber stripe : stripes) copy_of(stripe)->sync();
}

std::set<StripeNumber> PinnedBytes::take_damaged() {
  const Lock lock(mutex_);
  return std::exchange(damaged_, {});
}

std::map<StripeNumber, std::uint64_t> PinnedBytes::list() const {
  std::map<StripeNumber, std::uint64_t> copies;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(directory_, absent)) {
    const std::string name = entry.path().filename();
    std::uint64_t number = 0;
    std::from_chars(name.data(), name.data() + name.size(), number, 16);
    const std::uintmax_t size_bytes = entry.file_size(absent);
    if (!absent && entry.path() == path_of(StripeNumber{number})) {
      copies[StripeNumber{number}] = size_bytes;
    }
  }
  return copies;
}

bool PinnedBytes::trim(StripeNumber stripe,
                       const std::function<std::optional<std::vector<Range>>()>& choose) {
  const std::shared_ptr<StripeCopy> copy = copy_of(stripe);
  const std::uint64_t offers = copy->offers();
  if (const Lock lock(mutex_); moving_.contains(stripe)) return false;
  const std::optional<std::vector<Range>> kept = choose();
  if (!kept) return false;
  if (kept->empty()) return copy->replace("", offers);

  const std::string path = directory_ + "/draft";
  unlink(path.c_str());
  StripeCopy draft(path, stripe, key_, random_);
  for (const Range range : *kept) copy_range(*copy, draft, range);
  draft.sync();
  const bool is_empty = access(path.c_str(), F_OK) != 0;
  const bool is_replaced = copy->replace(is_empty ? "" : path, offers);
  unlink(path.c_str());
  return is_replaced;
}

PinnedBytes::Move::~Move() {
  const Lock lock(pinned_.mutex_);
  for (const StripeNumber stripe : targets_) pinned_.moving_.erase(stripe);
}

void PinnedBytes::Move::carry(StripeBytes from, StripeBytes to, ByteView bytes) {
  if (pinned_.use() != Use::kKeep || pinned_.lacking(from) == std::vector{from.range}) return;
  if (targets_.insert(to.stripe).second) {
    const Lock lock(pinned_.mutex_);
    pinned_.moving_.insert(to.stripe);
  }
  pinned_.offer(to.stripe, to.range.offset, bytes);
}

}  // namespace strewfs
