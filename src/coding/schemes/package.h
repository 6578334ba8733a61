#pragma once

#include "coding/schemes/rs.h"

namespace strewfs {

// Reed-Solomon behind an all-or-nothing transform. The package is the masked pieces and then a
// trailer, a secret XOR their SHA-256: without all of it, neither the secret nor the mask is known.
class PackagedReedSolomon : public ReedSolomon {
 public:
  static constexpr std::size_t kTrailerBytes = Key::kSize;

  using ReedSolomon::ReedSolomon;

 protected:
  struct Package {
    std::vector<ByteView> masked_pieces;  // valid until the next `open`
    Key secret;
  };

  // Masks with the AES-256-CTR stream of `mask_key`, and fills every cell.
  void seal(PieceSource& source, const Key& mask_key, const Key& secret, MutableCells cells) const;
  // From any k cells.
  Package open(Cells cells, const RowLayout& layout);

 private:
  Scratch lost_cells_;
};

}  // namespace strewfs
