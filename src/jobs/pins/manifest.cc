// The file is a row of batches. Each is its size in decimal digits and an envelope.

#include "jobs/pins/manifest.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdio>

#include "base/buffer.h"
#include "base/log.h"
#include "base/wire.h"
#include "crypto/gcm.h"
#include "fs/posix.h"

namespace strewfs {
namespace {

constexpr std::string_view kManifestLabel = "pin manifest";
constexpr std::size_t kManifestBatchBytes = 64 * kKiB;
constexpr std::size_t kSizeDigits = 6;
constexpr std::uint64_t kCarriedPieceBytes = kMiB;

// Equal only if the file's bytes are. Format 1 has no versions, but no write leaves its ctime
// alone.
std::string stamp_of_contents(const Inode& inode) {
  return to_wire(inode.version, inode.size_bytes, inode.modified,
                 inode.version == UniqueId::kNone ? inode.changed : Timestamp());
}

std::optional<std::string> read_manifest_batch(const Descriptor& file, const Key& key) {
  std::array<std::uint8_t, kSizeDigits> digits{};
  read_fully(file.get(), digits);
  std::size_t size_bytes = 0;
  std::from_chars(as_text(digits).begin(), as_text(digits).end(), size_bytes);
  Bytes envelope(size_bytes);
  read_fully(file.get(), envelope);
  return open_envelope(key, kManifestLabel, as_text(envelope));
}

// A compressed block holds more than its extent shows, so only an extent that has moved as a whole
// is known to have the same one.
bool has_same_block(const Extent& then, const Extent& now) {
  return then.block_size == now.block_size &&
         (!then.is_compressed() || (then.range() == now.range() && then.skip == now.skip));
}

void carry_extent(PinnedBytes& pinned, const Extent& from, const Extent& to) {
  for (const Range gap : pinned.lacking({to.stripe, to.stored()})) {
    const Buffer buffer(std::min(gap.size, kCarriedPieceBytes));
    for (std::uint64_t at = gap.offset; at < gap.end(); at += buffer.size()) {
      const MutableByteView piece =
          buffer.view().first(std::min(gap.end() - at, kCarriedPieceBytes));
      if (pinned.read(from.stripe, from.stripe_offset + (at - to.stripe_offset), piece)) {
        pinned.add(to.stripe, at, piece);
      }
    }
  }
}

void carry_if_moved(const CatalogStore& catalog, PinnedBytes& pinned, const Extent& then,
                    std::string_view stamp) {
  for (Range rest = then.range(); rest.size > 0;) {
    std::vector<Extent> step;
    {
      const LiveView view = catalog.view();
      const std::optional<Inode> inode = view->inode(then.inode);
      if (!inode || stamp_of_contents(*inode) != stamp) return;
      step = view->extents(then.inode, rest.intersect({0, inode->size_bytes}), kExtentsPerStep);
    }
    if (step.empty()) return;
    for (const Extent& now : step) {
      if (now.stripe == then.stripe || !has_same_block(then, now)) continue;
      carry_extent(pinned, then.clip(now.range()), now.clip(then.range()));
    }
    rest = rest.intersect({step.back().range().end(), rest.size});
  }
}

}  // namespace

void PinManifest::begin() {
  batch_.clear();
  digest_ = 1;
  draft_ = Descriptor(
      open((path_ + ".new").c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
}

void PinManifest::add(InodeId file, const Inode& inode, const std::vector<Extent>& extents) {
  batch_ += to_wire(file, stamp_of_contents(inode), std::uint64_t{extents.size()});
  for (const Extent& extent : extents) batch_ += to_wire(extent.offset, extent);
  if (batch_.size() >= kManifestBatchBytes) write_batch();
}

void PinManifest::write_batch() {
  const std::string batch = std::exchange(batch_, {});
  digest_ = (digest_ * 31) + std::hash<std::string>()(batch);
  if (!draft_) return;
  const std::string envelope = seal_envelope(key_, kManifestLabel, batch, random_);
  try {
    write_fully(draft_.get(),
                as_bytes(fmt::format("{:0{}}{}", envelope.size(), kSizeDigits, envelope)));
  } catch (const Error& error) {
    log::debug("{}: {}", path_, error.what());
    draft_ = {};
  }
}

// One that is no different is dropped, mostly before it has reached the disk.
void PinManifest::finish() {
  write_batch();
  const std::string draft = path_ + ".new";
  if (draft_ && digest_ != finished_digest_ && rename(draft.c_str(), path_.c_str()) == 0) {
    finished_digest_ = digest_;
  }
  unlink(draft.c_str());
  draft_ = {};
}

void PinManifest::carry_over(const CatalogStore& catalog, PinnedBytes& pinned,
                             const Progress& progress) const {
  try {
    const Descriptor file = open_file(path_, O_RDONLY | O_NOFOLLOW);
    while (const std::optional<std::string> batch = read_manifest_batch(file, key_)) {
      for (WireReader wire(*batch); wire.has_more();) {
        Extent then;
        std::string_view stamp;
        std::uint64_t count = 0;
        for (wire(then.inode, stamp, count); count > 0; --count) {
          wire(then.offset, then);
          progress("looking for what has only moved");
          carry_if_moved(catalog, pinned, then, stamp);
        }
      }
    }
  } catch (const Error& error) {
    log::debug("{}", error.what());
  }
}

}  // namespace strewfs
