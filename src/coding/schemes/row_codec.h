#pragma once

#include <bitset>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "coding/gf/engine_kind.h"
#include "coding/schemes/coding.h"
#include "crypto/key.h"
#include "crypto/random.h"

// A scheme turns a row of written bytes into one cell for each share, such that any `data +
// secrecy` cells give the row back, and any `secrecy` cells do not reveal it. docs/schemes.md
// compares them.
//
// RowCodec is the way in: it cuts the row into pieces (pieces.h), runs them through the cipher
// (piece_cipher.h), and hands them to the Scheme. A new scheme is one file that implements
// scheme.h, and one line in the table of coding.cc.
//
// Nothing here does I/O or takes a lock, and randomness is passed in, so every result can be
// replayed.
namespace strewfs {

using ShareSet = std::bitset<kMaxShares>;

// One view for each share of a row. When reading, an absent cell is an empty view.
using Cells = std::span<const ByteView>;
using MutableCells = std::span<const MutableByteView>;

// A row's place in its stripe, and the written bytes that it holds.
struct Row {
  std::uint64_t number = 0;
  std::size_t size_bytes = 0;
};

// The written bytes in a full row. A convergent scheme's rows may be longer.
std::size_t row_capacity(const Coding& coding);
// The size of each cell of a row of `row_bytes` (at least 1): a multiple of 16, the tag aside.
std::size_t cell_size_for(const Coding& coding, std::size_t row_bytes);
// The size of the cell that leads each share with a piece of the stripe's own key, a multiple of
// 16; 0 for schemes without one. Any `secrecy + 1` of these cells give the key.
std::size_t key_cell_size(const Coding& coding);

// The fewest shares that give the bytes `wanted` of a row of `row_bytes`, out of those that are
// `up`. Where there is a choice, the earlier in `up` is taken. Nothing if they do not suffice.
std::optional<ShareSet> plan_read(const Coding& coding, std::size_t row_bytes, Range wanted,
                                  std::span<const int> up);

struct CodecKeys {
  Key stripe;       // for the cipher in front; derived for this stripe alone
  Key convergence;  // for a convergent scheme's mask; the same for every stripe
};

// The cipher and the scheme of one stripe, a row at a time. It does no I/O and trusts its cells:
// verify them first. Views need no alignment. Cheap to make; not thread-safe.
class RowCodec {
 public:
  // `coding` must have no flaw.
  RowCodec(const Coding& coding, const CodecKeys& keys, EngineKind engine);
  ~RowCodec();

  // If the scheme has key cells, one of these two comes before any row.
  void encode_key(Random& random, MutableCells cells);
  void decode_key(Cells cells);

  // Fills every cell; each has cell_size_for(plain.size()) bytes.
  void encode(std::uint64_t row_number, ByteView plain, Random& random, MutableCells cells);
  // Writes the bytes `wanted` of the row to `out`, from any cells that plan_read finds enough.
  // Throws kCorrupt if they are too few, or fail a check of the scheme's own.
  void decode(Row row, Range wanted, Cells cells, MutableByteView out);

  // The very cell that `share` had, from any shares_to_read() others. Neither needs the key.
  void rebuild(Cells cells, int share, MutableByteView out);
  void rebuild_key(Cells cells, int share, MutableByteView out);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace strewfs
