#include <isa-l/erasure_code.h>

#include <climits>

#include "base/buffer.h"
#include "base/error.h"
#include "coding/gf/engines.h"

namespace strewfs {
namespace {

constexpr std::size_t kTableBytesPerEntry = 32;

// ISA-L 2.30 returns with the upper halves of the vector registers in use. Until they are cleared,
// SSE code on this thread runs slower, and that includes OpenSSL's AES and SHA-256.
#ifdef __x86_64__
[[gnu::target("avx")]] void zero_upper() {
  __builtin_ia32_vzeroupper();
}

void clear_upper_halves() {
  if (__builtin_cpu_supports("avx")) zero_upper();
}
#else
void clear_upper_halves() {}
#endif

// ISA-L's interface knows no const.
template <typename View>
std::vector<std::uint8_t*> pointers_to(std::span<const View> views, std::size_t size_bytes) {
  std::vector<std::uint8_t*> pointers;
  pointers.reserve(views.size());
  for (const View view : views) {
    require(view.size() == size_bytes);
    pointers.push_back(const_cast<std::uint8_t*>(view.data()));
  }
  return pointers;
}

class IsalTransform final : public Transform {
 public:
  explicit IsalTransform(const Matrix& matrix)
      : rows_(matrix.rows()),
        columns_(matrix.columns()),
        tables_(matrix.entries().size() * kTableBytesPerEntry) {
    Bytes entries = matrix.entries();
    ec_init_tables(columns_, rows_, entries.data(), tables_.data());
  }

  void apply(std::span<const ByteView> inputs,
             std::span<const MutableByteView> outputs) const override {
    require(std::ssize(inputs) == columns_ && std::ssize(outputs) == rows_);
    const std::size_t size_bytes = inputs.front().size();
    require(size_bytes <= INT_MAX);
    ec_encode_data(static_cast<int>(size_bytes), columns_, rows_, tables_.data(),
                   pointers_to(inputs, size_bytes).data(), pointers_to(outputs, size_bytes).data());
    clear_upper_halves();
  }

 private:
  int rows_;
  int columns_;
  Buffer tables_;
};

}  // namespace

std::unique_ptr<Transform> make_isal_transform(const Matrix& matrix) {
  return std::make_unique<IsalTransform>(matrix);
}

}  // namespace strewfs
