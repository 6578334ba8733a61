// The schemes rs, aes and chacha: one code, behind different ciphers.
#include "coding/schemes/rs.h"

#include "coding/gf/matrix.h"

namespace strewfs {
namespace {

// The matrix of ISA-L's gf_gen_cauchy1_matrix.
std::uint8_t cauchy(int share, int column, int dimension) {
  if (share < dimension) return share == column ? 1 : 0;
  return gf_inverse(static_cast<std::uint8_t>(share ^ column));
}

std::optional<std::string> refuse_any_cipher(CipherKind cipher) {
  if (cipher == CipherKind::kNone) return std::nullopt;
  return fmt::format(
      "scheme rs does not encrypt, but cipher is {}; remove it, or choose scheme aes",
      name_of(cipher));
}

std::optional<std::string> demand_a_cipher(CipherKind cipher) {
  if (cipher != CipherKind::kNone) return std::nullopt;
  return "with cipher none this scheme would keep nothing secret; remove cipher, or choose "
         "scheme rs to store data in the clear";
}

}  // namespace

ShareSet ReedSolomon::direct_shares(const Coding& /*coding*/, PieceRange pieces) {
  ShareSet shares;
  for (int index = pieces.first; index < pieces.end; ++index) shares.set(index);
  return shares;
}

LinearCode ReedSolomon::share_code() const {
  return {cauchy, coding().data, engine()};
}

void ReedSolomon::add_parity(MutableCells cells) const {
  const int k = coding().data;
  share_code().derive({0, read_only(cells.first(k))}, {k, cells.subspan(k)},
                      {0, cells.front().size()});
}

void ReedSolomon::encode(PieceSource& source, Random& /*random*/, MutableCells cells) {
  for (int index = 0; index < coding().data; ++index) {
    const ByteView piece = source.piece(index, cells[index]);
    if (piece.data() != cells[index].data()) copy_bytes(piece, cells[index]);
  }
  add_parity(cells);
}

void ReedSolomon::decode(Cells cells, PieceSink& sink) {
  const PieceRange pieces = sink.pieces();
  std::vector<MutableByteView> lost(pieces.end);
  for (int index = pieces.first; index < pieces.end; ++index) {
    if (cells[index].empty()) lost[index] = sink.room(index);
  }
  share_code().derive({0, cells}, {0, lost}, sink.window());
  for (int index = pieces.first; index < pieces.end; ++index) {
    sink.deliver(index, cells[index].empty() ? lost[index] : cells[index]);
  }
}

constexpr SchemeDefinition kRsScheme = {
    .traits = {SchemeKind::kRs, "rs", SecrecyRule::kNone, CipherKind::kNone, false},
    .make = make_scheme<ReedSolomon>,
    .direct_shares = ReedSolomon::direct_shares,
    .find_cipher_flaw = refuse_any_cipher,
};

constexpr SchemeDefinition kAesScheme = {
    .traits = {SchemeKind::kAes, "aes", SecrecyRule::kNone, CipherKind::kAes256Ctr, false},
    .make = make_scheme<ReedSolomon>,
    .direct_shares = ReedSolomon::direct_shares,
    .find_cipher_flaw = demand_a_cipher,
};

constexpr SchemeDefinition kChachaScheme = {
    .traits = {SchemeKind::kChacha, "chacha", SecrecyRule::kNone, CipherKind::kChacha20, false},
    .make = make_scheme<ReedSolomon>,
    .direct_shares = ReedSolomon::direct_shares,
    .find_cipher_flaw = demand_a_cipher,
};

}  // namespace strewfs
