// Secure RAID (Huang and Bruck, 2016): z shares are random keys, k are the pieces under pads made
// from those keys, and r are the parity of both.
#include <algorithm>

#include "coding/gf/matrix.h"
#include "coding/gf/transform.h"
#include "coding/schemes/scheme.h"

namespace strewfs {
namespace {

// Share i is a polynomial's value at i. The pads and the parity must both come from this one
// family, so that the first is a subcode of the second: two unrelated codes round-trip, and leak.
std::uint8_t polynomial(int share, int column, int /*dimension*/) {
  return gf_power(static_cast<std::uint8_t>(share), column);
}

ShareSet direct_shares(const Coding& coding, PieceRange pieces) {
  ShareSet shares;
  for (int key = 0; key < coding.secrecy; ++key) shares.set(key);
  for (int index = pieces.first; index < pieces.end; ++index) shares.set(coding.secrecy + index);
  return shares;
}

class SecureRaid final : public Scheme {
 public:
  using Scheme::Scheme;

  LinearCode share_code() const override {
    return {polynomial, coding().shares_to_read(), engine()};
  }

  void encode(PieceSource& source, Random& random, MutableCells cells) override {
    const int k = coding().data;
    const int z = coding().secrecy;
    const Range whole{0, source.layout().cell_bytes()};
    const std::vector<ByteView> known = read_only(cells.first(z + k));

    for (const MutableByteView key : cells.first(z)) random.fill(key);
    pad_code().derive({0, known}, {z, cells.subspan(z, k)}, whole);
    for (int index = 0; index < k; ++index) {
      xor_into(source.piece(index, scratch_.cell(0, 1, whole.size)), cells[z + index]);
    }
    share_code().derive({0, known}, {z + k, cells.subspan(z + k)}, whole);
  }

  void decode(Cells cells, PieceSink& sink) override {
    const int z = coding().secrecy;
    const PieceRange pieces = sink.pieces();
    const Range window = sink.window();
    const std::vector<ByteView> shares = restore_direct_shares(cells, sink);

    std::vector<MutableByteView> rooms(pieces.end);
    for (int index = pieces.first; index < pieces.end; ++index) rooms[index] = sink.room(index);
    pad_code().derive({0, shares}, {z, rooms}, window);
    for (int index = pieces.first; index < pieces.end; ++index) {
      xor_into(shares[z + index].subspan(window.offset, window.size),
               rooms[index].subspan(window.offset, window.size));
      sink.deliver(index, rooms[index]);
    }
  }

 private:
  // Its first z symbols are the keys, and symbol z + j is the pad of piece j.
  LinearCode pad_code() const { return {polynomial, coding().secrecy, engine()}; }

  // `cells`, with the keys and the padded pieces that `sink` wants made good.
  std::vector<ByteView> restore_direct_shares(Cells cells, const PieceSink& sink) {
    ShareSet missing = direct_shares(coding(), sink.pieces());
    for (std::size_t share = 0; share < cells.size(); ++share) {
      if (!cells[share].empty()) missing.reset(share);
    }
    std::vector<ByteView> shares(cells.begin(), cells.end());
    if (missing.none()) return shares;

    const auto count = static_cast<int>(missing.count());
    std::vector<MutableByteView> lost(cells.size());
    for (int share = 0, taken = 0; taken < count; ++share) {
      if (!missing[share]) continue;
      lost[share] = scratch_.cell(taken++, count, sink.layout().cell_bytes());
      shares[share] = lost[share];
    }
    share_code().derive({0, cells}, {0, lost}, sink.window());
    return shares;
  }

  Scratch scratch_;
};

}  // namespace

constexpr SchemeDefinition kSecureRaidScheme = {
    .traits = {SchemeKind::kSecureRaid, "secure-raid", SecrecyRule::kExtraShares,
               CipherKind::kAes256Ctr, false},
    .make = make_scheme<SecureRaid>,
    .direct_shares = direct_shares,
};

}  // namespace strewfs
