#pragma once

#include <cstdint>
#include <vector>

#include "crypto/gcm.h"
#include "stripe/format/stripe.h"

namespace strewfs {

constexpr std::size_t kTagBytes = sizeof(Tag);
constexpr std::size_t kTableSaltBytes = 32;

// Rows are numbered from 0. The key cell, where a scheme has one, leads the share as this row.
constexpr std::int64_t kKeyRow = -1;

// Where a stripe's rows lie among its written bytes, and their cells in each of its shares.
class ShareLayout {
 public:
  explicit ShareLayout(const Stripe& stripe);

  // kKeyRow or 0.
  std::int64_t first_row() const { return key_bytes_ > 0 ? kKeyRow : 0; }
  std::int64_t end_row() const { return row_count_; }
  // The row that holds the written byte at `offset`.
  std::int64_t row_at(std::uint64_t offset) const;
  // The written bytes of a row other than kKeyRow.
  Range written(std::int64_t row) const;
  // `range` of the written bytes, widened to whole rows.
  Range whole_rows(Range range) const;

  // The cells of the rows `first` to `last` in a share, with their tags.
  Range cells(std::int64_t first, std::int64_t last) const;
  Range cell(std::int64_t row) const { return cells(row, row); }
  // Follows the cells; of size 0 on an unsigned volume.
  Range table() const;
  std::uint64_t share_bytes() const { return table().end(); }

 private:
  std::uint64_t written_start(std::int64_t row) const;
  std::uint64_t cell_start(std::int64_t row) const;

  std::uint64_t size_bytes_;
  std::uint64_t key_bytes_ = 0;  // this and all sizes of cells include the tag
  std::uint64_t cells_end_ = 0;
  std::uint64_t digest_bytes_;
  std::int64_t row_count_ = 0;
  // Where rows are of one length:
  std::uint64_t row_bytes_ = 0;
  std::uint64_t cell_bytes_ = 0;
  // Where they vary:
  std::vector<std::uint64_t> written_starts_;
  std::vector<std::uint64_t> cell_starts_;
};

}  // namespace strewfs
