#pragma once

#include <memory>
#include <string>
#include <vector>

#include "journal/frames.h"
#include "stripe/write/pending_stripe.h"

namespace strewfs {

// Where a stripe's bytes lie in the journal. It is filled first, and thread-safe from then on.
class JournaledBytes final : public KeptBytes {
 public:
  // A read decrypts whole frames, so they are small.
  static constexpr std::size_t kFrameBytes = 64 * kKiB;

  JournaledBytes(Disk& disk, const Key& key) : disk_(disk), key_(key) {}

  std::uint64_t size_bytes() const { return size_bytes_; }
  // The frame holds the stripe's next bytes.
  void add(std::shared_ptr<const std::string> segment_path, const Frame& frame);

  void read(std::uint64_t offset, MutableByteView out) const override;

 private:
  struct Piece {
    std::uint64_t offset = 0;  // in the stripe
    std::shared_ptr<const std::string> segment_path;
    Frame frame;
  };

  Disk& disk_;
  const Key key_;
  std::vector<Piece> pieces_;
  std::uint64_t size_bytes_ = 0;
};

}  // namespace strewfs
