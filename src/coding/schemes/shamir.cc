// Shamir's scheme (1979) as a ramp: k pieces and then z random cells are a polynomial's
// coefficients.
#include "coding/schemes/shamir.h"

#include "coding/gf/matrix.h"
#include "coding/schemes/scheme.h"

namespace strewfs {
namespace {

std::uint8_t values_then_coefficients(int symbol, int column, int /*dimension*/) {
  if (symbol >= kFirstCoefficient) return symbol - kFirstCoefficient == column ? 1 : 0;
  return gf_power(static_cast<std::uint8_t>(symbol + 1), column);
}

class Shamir final : public Scheme {
 public:
  using Scheme::Scheme;
  ~Shamir() override { wipe(random_cells_.all()); }

  LinearCode share_code() const override {
    return shamir_code(coding().shares_to_read(), engine());
  }

  void encode(PieceSource& source, Random& random, MutableCells cells) override {
    const std::size_t cell_bytes = source.layout().cell_bytes();
    std::vector<ByteView> coefficients;
    coefficients.reserve(coding().shares_to_read());
    for (int index = 0; index < coding().data; ++index) {
      coefficients.push_back(source.piece(index, pieces_.cell(index, coding().data, cell_bytes)));
    }
    for (int index = 0; index < coding().secrecy; ++index) {
      const MutableByteView cell = random_cells_.cell(index, coding().secrecy, cell_bytes);
      random.fill(cell);
      coefficients.emplace_back(cell);
    }
    share_code().derive({kFirstCoefficient, coefficients}, {0, cells}, {0, cell_bytes});
  }

  void decode(Cells cells, PieceSink& sink) override {
    const PieceRange pieces = sink.pieces();
    std::vector<MutableByteView> rooms(pieces.end);
    for (int index = pieces.first; index < pieces.end; ++index) rooms[index] = sink.room(index);
    share_code().derive({0, cells}, {kFirstCoefficient, rooms}, sink.window());
    for (int index = pieces.first; index < pieces.end; ++index) sink.deliver(index, rooms[index]);
  }

 private:
  Scratch pieces_;
  Scratch random_cells_;
};

}  // namespace

LinearCode shamir_code(int dimension, EngineKind engine) {
  return {values_then_coefficients, dimension, engine};
}

constexpr SchemeDefinition kShamirScheme = {
    .traits = {SchemeKind::kShamir, "shamir", SecrecyRule::kExtraShares, CipherKind::kAes256Ctr,
               false},
    .make = make_scheme<Shamir>,
};

}  // namespace strewfs
