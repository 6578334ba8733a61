#pragma once

#include <cstdint>
#include <optional>
#include <vector>

// Arithmetic in GF(2^8) with the polynomial 0x11d. Adding is XOR. Thread-safe.
namespace strewfs {

std::uint8_t gf_multiply(std::uint8_t left, std::uint8_t right);
// `value` must not be 0.
std::uint8_t gf_inverse(std::uint8_t value);
// 0 to the power of 0 is 1.
std::uint8_t gf_power(std::uint8_t base, int exponent);

// Starts as all zeros.
class Matrix {
 public:
  Matrix(int rows, int columns)
      : rows_(rows), columns_(columns), entries_(static_cast<std::size_t>(rows) * columns) {}

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  std::uint8_t& at(int row, int column) { return entries_.at(index(row, column)); }
  std::uint8_t at(int row, int column) const { return entries_.at(index(row, column)); }
  // Row by row.
  const std::vector<std::uint8_t>& entries() const { return entries_; }

  Matrix operator*(const Matrix& right) const;
  // Of a square matrix; nothing if it is singular.
  std::optional<Matrix> inverse() const;

  bool operator==(const Matrix&) const = default;

 private:
  std::size_t index(int row, int column) const {
    return static_cast<std::size_t>(row) * columns_ + column;
  }

  int rows_;
  int columns_;
  std::vector<std::uint8_t> entries_;
};

}  // namespace strewfs
