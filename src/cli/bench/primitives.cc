#include "cli/bench/primitives.h"

#include "base/error.h"
#include "cli/bench/subject.h"
#include "coding/gf/transform.h"
#include "crypto/hash.h"
#include "crypto/stream_cipher.h"

namespace strewfs::bench {

Primitives::Primitives(const Coding& coding, EngineKind engine, std::size_t object_bytes)
    : coding_(coding),
      engine_(engine),
      row_count_(object_bytes / coding.cell_size / coding.data),
      in_(row_count_ * coding.share_count() * coding.cell_size),
      out_(in_.size()) {
  require(row_count_ * coding.data * coding.cell_size == object_bytes);
  make_fresh_random()->fill(in_.view());
  make_fresh_random()->fill(out_.view());
}

MutableByteView Primitives::cell(const Buffer& buffer, std::size_t row, int index,
                                 int cells_a_row) const {
  return buffer.view().subspan((row * cells_a_row + index) * coding_.cell_size, coding_.cell_size);
}

template <typename Work>
Step Primitives::each_cell(std::string name, int cells_a_row, const Work& work) const {
  return {std::move(name), [this, cells_a_row, work] {
            for (std::size_t row = 0; row < row_count_; ++row) {
              for (int i = 0; i < cells_a_row; ++i) {
                work(cell(in_, row, i, cells_a_row), cell(out_, row, i, cells_a_row));
              }
            }
          }};
}

Step Primitives::stream_cipher(CipherKind cipher) const {
  const auto algorithm = cipher == CipherKind::kChacha20 ? StreamCipher::Algorithm::kChacha20
                                                         : StreamCipher::Algorithm::kAesCtr;
  const auto stream = std::make_shared<StreamCipher>(algorithm, kernel_random().draw_key().view());
  return each_cell(std::string(name_of(cipher)), coding_.data,
                   [stream](ByteView in, MutableByteView out) { stream->apply(in, out); });
}

Step Primitives::multiply(int outputs, int inputs) const {
  Matrix matrix(outputs, inputs);
  for (int row = 0; row < outputs; ++row) {
    for (int column = 0; column < inputs; ++column) {
      matrix.at(row, column) = static_cast<std::uint8_t>(2 + row + column);
    }
  }
  const std::shared_ptr<const Transform> transform = make_transform(matrix, engine_);
  return {fmt::format("gf {}x{}", outputs, inputs), [this, transform, outputs, inputs] {
            std::vector<ByteView> from(inputs);
            std::vector<MutableByteView> to(outputs);
            for (std::size_t row = 0; row < row_count_; ++row) {
              for (int i = 0; i < inputs; ++i) from[i] = cell(in_, row, i, inputs);
              for (int i = 0; i < outputs; ++i) to[i] = cell(out_, row, i, outputs);
              transform->apply(from, to);
            }
          }};
}

Recipe Primitives::recipe() const {
  const int k = coding_.data;
  const int r = coding_.parity;
  const int z = coding_.secrecy;
  const std::shared_ptr<Random> random = make_fresh_random();
  const Step draw = each_cell("random", z, [random](auto, auto out) { random->fill(out); });
  const Step copy = each_cell("copy", k, copy_bytes);
  const Step add = each_cell("xor", k, xor_into);
  const Step hash = each_cell("sha-256", k, [](auto in, auto) { sha256(in); });
  const Step aes = stream_cipher(CipherKind::kAes256Ctr);
  const Step chacha = stream_cipher(CipherKind::kChacha20);
  const Step parity = multiply(r, coding_.shares_to_read());

  switch (coding_.scheme) {
    case SchemeKind::kRs:
      return {{copy, parity}, {copy}};
    case SchemeKind::kAes:
    case SchemeKind::kSsms:
      return {{aes, parity}, {aes}};
    case SchemeKind::kChacha:
      return {{chacha, parity}, {chacha}};
    case SchemeKind::kAontRs:
      return {{aes, hash, parity}, {hash, aes}};
    case SchemeKind::kCaontRs:
      return {{hash, aes, hash, parity}, {hash, aes, hash}};
    case SchemeKind::kShamir:
      return {{draw, multiply(k + z + r, k + z)}, {multiply(k, k + z)}};
    case SchemeKind::kSecureRaid:
      return {{draw, multiply(k, z), add, parity}, {multiply(k, z), add}};
  }
  abort_on_bug(__FILE__, __LINE__);
}

}  // namespace strewfs::bench
