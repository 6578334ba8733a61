#include "coding/schemes/package.h"

#include <algorithm>

#include "coding/gf/transform.h"
#include "crypto/hash_stream.h"
#include "crypto/stream_cipher.h"

namespace strewfs {

void PackagedReedSolomon::seal(PieceSource& source, const Key& mask_key, const Key& secret,
                               MutableCells cells) const {
  StreamCipher mask(StreamCipher::Algorithm::kAesCtr, mask_key.view());
  Sha256Stream hash;
  for (int index = 0; index < coding().data; ++index) {
    const ByteView piece = source.piece(index, cells[index]);
    mask.apply(piece, cells[index]);
    hash.add(cells[index].first(piece.size()));
  }
  const MutableByteView trailer = cells[coding().data - 1].last(kTrailerBytes);
  copy_bytes(std::move(hash).finish(), trailer);
  xor_into(secret.view(), trailer);
  add_parity(cells);
}

PackagedReedSolomon::Package PackagedReedSolomon::open(Cells cells, const RowLayout& layout) {
  const int k = coding().data;
  Package package{{cells.begin(), cells.begin() + k}};
  std::vector<ByteView>& pieces = package.masked_pieces;

  const auto lost_count = static_cast<int>(std::ranges::count_if(pieces, &ByteView::empty));
  std::vector<MutableByteView> lost(k);
  for (int index = 0, taken = 0; index < k; ++index) {
    if (!pieces[index].empty()) continue;
    lost[index] = lost_cells_.cell(taken++, lost_count, layout.cell_bytes());
    pieces[index] = lost[index];
  }
  share_code().derive({0, cells}, {0, lost}, {0, layout.cell_bytes()});

  package.secret = Key(pieces.back().last(kTrailerBytes));
  pieces.back() = pieces.back().first(layout.piece_bytes(k - 1));
  Sha256Stream hash;
  for (const ByteView piece : pieces) hash.add(piece);
  xor_into(std::move(hash).finish(), package.secret.mutable_view());
  return package;
}

}  // namespace strewfs
