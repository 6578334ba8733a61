#include "journal/journaled_bytes.h"

#include <algorithm>

#include "base/error.h"

namespace strewfs {

void JournaledBytes::add(std::shared_ptr<const std::string> segment_path, const Frame& frame) {
  pieces_.push_back({size_bytes_, std::move(segment_path), frame});
  size_bytes_ += frame.size_bytes;
}

// No segment stays open, since a large journal has more of them than a process has descriptors.
void JournaledBytes::read(std::uint64_t offset, MutableByteView out) const {
  require(offset + out.size() <= size_bytes_);
  std::optional<FrameReader> segment;
  const std::string* open_path = nullptr;
  for (auto piece = std::ranges::upper_bound(pieces_, offset, {}, &Piece::offset) - 1; !out.empty();
       ++piece) {
    if (std::exchange(open_path, piece->segment_path.get()) != piece->segment_path.get()) {
      segment.emplace(disk_, *piece->segment_path, key_);
    }
    const std::optional<std::string_view> bytes = segment->read(piece->frame);
    if (!bytes) {
      fail(Fault::kFailed,
           "{} is damaged; check its disk, then unmount and mount again, which keeps what can be "
           "read of it as a snapshot",
           *open_path);
    }
    const ByteView wanted = as_bytes(bytes->substr(offset - piece->offset, out.size()));
    copy_bytes(wanted, out.first(wanted.size()));
    offset += wanted.size();
    out = out.subspan(wanted.size());
  }
}

}  // namespace strewfs
