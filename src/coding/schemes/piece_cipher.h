#pragma once

#include <cstdint>
#include <memory>

#include "base/bytes.h"
#include "coding/schemes/coding.h"
#include "crypto/key.h"

namespace strewfs {

// Where a piece lies in its stripe. No two pieces under one key may have the same place.
struct PiecePlace {
  std::uint64_t row_number = 0;
  int index = 0;
  std::uint64_t offset = 0;  // of its first written byte, within the row
};

// The cipher in front. It takes a row one cell's worth at a time, so that each piece can be read
// without the others. Not thread-safe.
class PieceCipher {
 public:
  virtual ~PieceCipher() = default;

  // `plain` is whole 16-byte blocks, and may be the front of `room`, which is longer by the
  // cipher's tag. Returns the piece: `room`, or `plain` itself if there is no cipher.
  virtual ByteView encrypt(PiecePlace place, ByteView plain, MutableByteView room) = 0;

  // The bytes of a piece that `decrypt` looks at to give the bytes `wanted`.
  virtual Range needs(Range wanted, std::size_t /*piece_bytes*/) const { return wanted; }
  // `out` may be those very bytes of `piece`. Throws kCorrupt if the cipher's own tag is wrong.
  virtual void decrypt(PiecePlace place, ByteView piece, Range wanted, MutableByteView out) = 0;
};

std::unique_ptr<PieceCipher> make_piece_cipher(CipherKind cipher, const Key& key);

// How many bytes the cipher adds to each piece.
std::size_t tag_size(CipherKind cipher);

}  // namespace strewfs
