#include "coding/gf/matrix.h"

#include "coding/gf/jerasure_field.h"

namespace strewfs {

std::uint8_t gf_multiply(std::uint8_t left, std::uint8_t right) {
  prepare_jerasure();
  return static_cast<std::uint8_t>(galois_single_multiply(left, right, kFieldBits));
}

std::uint8_t gf_inverse(std::uint8_t value) {
  require(value != 0);
  prepare_jerasure();
  return static_cast<std::uint8_t>(galois_single_divide(1, value, kFieldBits));
}

std::uint8_t gf_power(std::uint8_t base, int exponent) {
  std::uint8_t power = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) power = gf_multiply(power, base);
    base = gf_multiply(base, base);
  }
  return power;
}

Matrix Matrix::operator*(const Matrix& right) const {
  require(columns_ == right.rows_);
  Matrix product(rows_, right.columns_);
  for (int row = 0; row < rows_; ++row) {
    for (int column = 0; column < right.columns_; ++column) {
      for (int i = 0; i < columns_; ++i) {
        product.at(row, column) ^= gf_multiply(at(row, i), right.at(i, column));
      }
    }
  }
  return product;
}

std::optional<Matrix> Matrix::inverse() const {
  require(rows_ == columns_);
  prepare_jerasure();
  std::vector<int> consumed(entries_.begin(), entries_.end());
  std::vector<int> inverted(entries_.size());
  if (jerasure_invert_matrix(consumed.data(), inverted.data(), rows_, kFieldBits) != 0) {
    return std::nullopt;
  }
  Matrix result(rows_, columns_);
  result.entries_.assign(inverted.begin(), inverted.end());
  return result;
}

}  // namespace strewfs
