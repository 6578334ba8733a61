#pragma once

#include "coding/schemes/scheme.h"

namespace strewfs {

// The systematic Cauchy code: shares 0 to k-1 are the pieces, and the rest their parity.
class ReedSolomon : public Scheme {
 public:
  using Scheme::Scheme;

  static ShareSet direct_shares(const Coding& coding, PieceRange pieces);

  void encode(PieceSource& source, Random& random, MutableCells cells) override;
  void decode(Cells cells, PieceSink& sink) override;
  LinearCode share_code() const override;

 protected:
  // Fills the parity cells from the first k.
  void add_parity(MutableCells cells) const;
};

}  // namespace strewfs
