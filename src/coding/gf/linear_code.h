#pragma once

#include <cstdint>
#include <span>

#include "base/bytes.h"
#include "coding/gf/engine_kind.h"

// Arithmetic in GF(2^8), for the schemes. A scheme names its code by a generator matrix. LinearCode
// solves that for the symbols at hand, and an engine, ISA-L or Jerasure, applies the solution to
// bulk data as a Transform. Both engines give the same bytes.
//
// Solutions are cached for the whole process, under a mutex that is not held while one is computed.
namespace strewfs {

// The symbols numbered `first`, `first + 1` and so on. An empty view leaves its symbol out.
template <typename View>
struct Symbols {
  int first = 0;
  std::span<const View> views;
};

// A code in which any `dimension` symbols give all the others. Encoding, decoding and rebuilding
// differ only in which are known. Costs nothing to make: the tables for each choice of symbols are
// built at first use and shared by the whole process. Thread-safe.
class LinearCode {
 public:
  static constexpr int kMaxSymbols = 128;
  // One entry of the generator matrix, which has a row for each symbol and `dimension` columns.
  using Generator = std::uint8_t (*)(int symbol, int column, int dimension);

  LinearCode(Generator generator, int dimension, EngineKind engine)
      : generator_(generator), dimension_(dimension), engine_(engine) {}

  // Computes the bytes `window` of each `wanted` symbol from the first `dimension` that are
  // `known`. Throws kCorrupt if something is wanted and too few are known.
  void derive(Symbols<ByteView> known, Symbols<MutableByteView> wanted, Range window) const;

 private:
  Generator generator_;
  int dimension_;
  EngineKind engine_;
};

}  // namespace strewfs
