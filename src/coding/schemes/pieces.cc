#include "coding/schemes/pieces.h"

#include <algorithm>

#include "base/error.h"
#include "coding/schemes/scheme.h"

namespace strewfs {
namespace {

constexpr std::size_t kCellStepBytes = 16;

}  // namespace

// No cell is shorter than the trailer, which is as long as a key: else it could be guessed.
RowLayout::RowLayout(const Coding& coding, std::size_t row_bytes)
    : row_bytes_(row_bytes),
      tag_bytes_(tag_size(coding.cipher)),
      trailer_bytes_(definition_of(coding.scheme).trailer_bytes),
      stride_bytes_(std::max<std::size_t>(
          round_up(divide_up(row_bytes + trailer_bytes_, coding.data), kCellStepBytes),
          trailer_bytes_)),
      last_(coding.data - 1) {
  require(row_bytes > 0);
}

PieceRange RowLayout::pieces_holding(Range wanted) const {
  require(wanted.size > 0 && wanted.size <= row_bytes_ &&
          wanted.offset <= row_bytes_ - wanted.size);
  return {static_cast<int>(wanted.offset / stride_bytes_),
          static_cast<int>(divide_up(wanted.end(), stride_bytes_))};
}

ByteView PieceSource::piece(int index, MutableByteView room) {
  const Range padded = layout_.padded_range(index);
  const ByteView rest = plain_.subspan(std::min<std::size_t>(padded.offset, plain_.size()));
  const PiecePlace place{row_number_, index, padded.offset};
  room = room.first(layout_.piece_bytes(index));
  if (rest.size() >= padded.size) return cipher_.encrypt(place, rest.first(padded.size), room);

  copy_bytes(rest, room);
  std::ranges::fill(room.subspan(rest.size()), 0);
  return cipher_.encrypt(place, room.first(padded.size), room);
}

PieceSink::PieceSink(const RowLayout& layout, PieceCipher& cipher, Scratch& scratch,
                     std::uint64_t row_number, Range wanted, MutableByteView out)
    : layout_(layout),
      cipher_(cipher),
      scratch_(scratch),
      row_number_(row_number),
      wanted_(wanted),
      out_(out),
      pieces_(layout.pieces_holding(wanted)),
      window_{0, layout.cell_bytes()} {
  require(wanted.size <= out.size());
  if (pieces_.count() == 1) {
    window_ = cipher.needs(wanted_of(pieces_.first), layout.piece_bytes(pieces_.first));
  }
}

Range PieceSink::wanted_of(int index) const {
  const Range padded = layout_.padded_range(index);
  const Range common = padded.intersect(wanted_);
  return {common.offset - padded.offset, common.size};
}

MutableByteView PieceSink::out_of(int index) const {
  const Range common = layout_.padded_range(index).intersect(wanted_);
  return out_.subspan(common.offset - wanted_.offset, common.size);
}

MutableByteView PieceSink::room(int index) {
  require(pieces_.contains(index));
  const MutableByteView out = out_of(index);
  if (out.size() == layout_.cell_bytes()) return out;
  return scratch_.cell(index - pieces_.first, pieces_.count(), layout_.cell_bytes());
}

void PieceSink::deliver(int index, ByteView cell) {
  require(pieces_.contains(index));
  cipher_.decrypt({row_number_, index, layout_.padded_range(index).offset},
                  cell.first(layout_.piece_bytes(index)), wanted_of(index), out_of(index));
}

}  // namespace strewfs
