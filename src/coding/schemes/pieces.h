#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "coding/schemes/coding.h"
#include "coding/schemes/piece_cipher.h"
#include "coding/schemes/scratch.h"

// A scheme sees a row as k pieces: the written bytes, padded with zeros, cut and encrypted. This is
// the way between the two, which lets the cipher work straight on the memory that a scheme names.
namespace strewfs {

// The pieces numbered from `first` up to, but without, `end`.
struct PieceRange {
  int first = 0;
  int end = 0;

  int count() const { return end - first; }
  bool contains(int index) const { return index >= first && index < end; }
};

// How a row is cut. Each piece is as long as a cell, except that the last leaves room for the
// scheme's trailer.
class RowLayout {
 public:
  RowLayout(const Coding& coding, std::size_t row_bytes);

  std::size_t row_bytes() const { return row_bytes_; }
  std::size_t cell_bytes() const { return stride_bytes_ + tag_bytes_; }
  std::size_t piece_bytes(int index) const { return padded_range(index).size + tag_bytes_; }
  // The bytes of the padded row that the piece holds.
  Range padded_range(int index) const {
    return {index * stride_bytes_, stride_bytes_ - (index == last_ ? trailer_bytes_ : 0)};
  }
  // `wanted` is not empty.
  PieceRange pieces_holding(Range wanted) const;

 private:
  std::size_t row_bytes_;
  std::size_t tag_bytes_;
  std::size_t trailer_bytes_;
  std::size_t stride_bytes_;
  int last_;
};

// Gives an encoder the pieces of a row.
class PieceSource {
 public:
  PieceSource(const RowLayout& layout, PieceCipher& cipher, std::uint64_t row_number,
              ByteView plain)
      : layout_(layout), cipher_(cipher), row_number_(row_number), plain_(plain) {}

  const RowLayout& layout() const { return layout_; }
  ByteView plain() const { return plain_; }

  // The piece: at the front of `room`, a cell long, unless the written bytes serve as they are.
  ByteView piece(int index, MutableByteView room);

 private:
  const RowLayout& layout_;
  PieceCipher& cipher_;
  std::uint64_t row_number_;
  ByteView plain_;
};

// Takes from a decoder the pieces that hold the bytes `wanted`, and writes those to `out`.
class PieceSink {
 public:
  PieceSink(const RowLayout& layout, PieceCipher& cipher, Scratch& scratch,
            std::uint64_t row_number, Range wanted, MutableByteView out);

  const RowLayout& layout() const { return layout_; }
  PieceRange pieces() const { return pieces_; }
  // The only bytes of a piece that will be looked at.
  Range window() const { return window_; }

  // A cell's worth of memory in which to compute the piece: where possible, its place in `out`.
  MutableByteView room(int index);
  // `cell` starts with the piece.
  void deliver(int index, ByteView cell);

 private:
  // Counted from the start of the piece.
  Range wanted_of(int index) const;
  MutableByteView out_of(int index) const;

  const RowLayout& layout_;
  PieceCipher& cipher_;
  Scratch& scratch_;
  std::uint64_t row_number_;
  Range wanted_;
  MutableByteView out_;
  PieceRange pieces_;
  Range window_;
};

}  // namespace strewfs
