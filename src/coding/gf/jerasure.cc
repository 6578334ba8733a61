#include <algorithm>
#include <array>
#include <cstring>

#include "coding/gf/engines.h"
#include "coding/gf/jerasure_field.h"

namespace strewfs {
namespace {

constexpr std::size_t kAlignment = 16;
constexpr std::size_t kBlockBytes = 8 * kKiB;

// Stands in for a view that is not aligned: Jerasure would abort, or write past a short one.
class AlignedBlock {
 public:
  AlignedBlock() {}  // NOLINT(modernize-use-equals-default): most are never used, so not zeroed
  AlignedBlock(const AlignedBlock&) = delete;
  AlignedBlock& operator=(const AlignedBlock&) = delete;
  ~AlignedBlock() { explicit_bzero(bytes_.data(), used_bytes_); }  // it may have held a key

  MutableByteView take(std::size_t size_bytes) {
    used_bytes_ = std::max(used_bytes_, size_bytes);
    return MutableByteView(bytes_).first(size_bytes);
  }

 private:
  alignas(kAlignment) std::array<std::uint8_t, kBlockBytes> bytes_;
  std::size_t used_bytes_ = 0;
};

bool is_aligned(ByteView view) {
  return reinterpret_cast<std::uintptr_t>(view.data()) % kAlignment == 0;
}

// Jerasure's matrix routines update global counters; this one beneath them does not.
void multiply_region(ByteView from, std::uint8_t factor, MutableByteView to, bool add) {
  galois_w08_region_multiply(const_cast<char*>(as_text(from).data()), factor,
                             static_cast<int>(from.size()), reinterpret_cast<char*>(to.data()),
                             add ? 1 : 0);
}

class JerasureTransform final : public Transform {
 public:
  explicit JerasureTransform(Matrix matrix) : matrix_(std::move(matrix)) { prepare_jerasure(); }

  void apply(std::span<const ByteView> inputs,
             std::span<const MutableByteView> outputs) const override {
    require(std::ssize(inputs) == matrix_.columns() && std::ssize(outputs) == matrix_.rows());
    const std::size_t size_bytes = inputs.front().size();
    for (const ByteView input : inputs) require(input.size() == size_bytes);
    for (const ByteView output : outputs) require(output.size() == size_bytes);

    AlignedBlock spare_input;
    AlignedBlock spare_output;
    for (std::size_t offset = 0; offset < size_bytes; offset += kBlockBytes) {
      const std::size_t block_bytes = std::min(kBlockBytes, size_bytes - offset);
      for (int row = 0; row < matrix_.rows(); ++row) {
        const MutableByteView output = outputs[row].subspan(offset, block_bytes);
        const MutableByteView sum = is_aligned(output) ? output : spare_output.take(block_bytes);
        sum_row(row, inputs, offset, sum, spare_input);
        if (!is_aligned(output)) copy_bytes(sum, output);
      }
    }
  }

 private:
  void sum_row(int row, std::span<const ByteView> inputs, std::size_t offset, MutableByteView sum,
               AlignedBlock& spare) const {
    for (int column = 0; column < matrix_.columns(); ++column) {
      ByteView input = inputs[column].subspan(offset, sum.size());
      if (!is_aligned(input)) {
        copy_bytes(input, spare.take(sum.size()));
        input = spare.take(sum.size());
      }
      multiply_region(input, matrix_.at(row, column), sum, column > 0);
    }
  }

  Matrix matrix_;
};

}  // namespace

std::unique_ptr<Transform> make_jerasure_transform(const Matrix& matrix) {
  return std::make_unique<JerasureTransform>(matrix);
}

}  // namespace strewfs
