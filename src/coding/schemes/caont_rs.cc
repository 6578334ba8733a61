// CAONT-RS (Li, Qin and Lee, 2015): AONT-RS with the row's hash in place of the random key, so that
// equal rows give equal cells.
#include "coding/schemes/package.h"
#include "crypto/hash_stream.h"
#include "crypto/stream_cipher.h"

namespace strewfs {
namespace {

Key take_as_key(Digest digest) {
  const Key key(digest);
  wipe(digest);
  return key;
}

class CaontRs final : public PackagedReedSolomon {
 public:
  using PackagedReedSolomon::PackagedReedSolomon;

  // A cipher under the stripe's key would make equal rows differ. The mask is keyed instead.
  std::unique_ptr<PieceCipher> make_cipher() const override {
    return make_piece_cipher(CipherKind::kNone, {});
  }

  void encode(PieceSource& source, Random& /*random*/, MutableCells cells) override {
    const Key hash = take_as_key(sha256(source.plain()));
    seal(source, mask_key_for(hash), hash, cells);
  }

  // The check needs the whole row, however little is wanted.
  void decode(Cells cells, PieceSink& sink) override {
    const RowLayout& layout = sink.layout();
    const Package package = open(cells, layout);
    StreamCipher mask(StreamCipher::Algorithm::kAesCtr, mask_key_for(package.secret).view());
    Sha256Stream hash;
    for (int index = 0; index < coding().data; ++index) {
      const bool wanted = sink.pieces().contains(index);
      const MutableByteView room =
          wanted ? sink.room(index) : unwanted_.cell(0, 1, layout.cell_bytes());
      mask.apply(package.masked_pieces[index], room);
      hash.add(room.first(layout.padded_range(index).intersect({0, layout.row_bytes()}).size));
      if (wanted) sink.deliver(index, room);
    }
    const Key found = take_as_key(std::move(hash).finish());
    if (!equal_in_constant_time(found.view(), package.secret.view())) {
      fail(Fault::kCorrupt,
           "a caont-rs chunk does not match its hash: it is damaged, or was written under another "
           "dedup_secret");
    }
  }

 private:
  Key mask_key_for(const Key& hash) const {
    if (coding().cipher == CipherKind::kNone) return hash;
    return take_as_key(hmac_sha256(keys().convergence.view(), hash.view()));
  }

  Scratch unwanted_;
};

std::optional<std::string> find_cipher_flaw(CipherKind cipher) {
  if (cipher == CipherKind::kNone || cipher == CipherKind::kAes256Ctr) return std::nullopt;
  return fmt::format("scheme caont-rs always masks with aes-256-ctr, not {}; remove cipher",
                     name_of(cipher));
}

}  // namespace

constexpr SchemeDefinition kCaontRsScheme = {
    .traits = {SchemeKind::kCaontRs, "caont-rs", SecrecyRule::kAllButOne, CipherKind::kAes256Ctr,
               true},
    .make = make_scheme<CaontRs>,
    .find_cipher_flaw = find_cipher_flaw,
    .trailer_bytes = PackagedReedSolomon::kTrailerBytes,
};

}  // namespace strewfs
