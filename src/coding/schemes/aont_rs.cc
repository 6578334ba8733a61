// AONT-RS (Resch and Plank, 2011): each row is masked under a random key that its package hides.
#include "coding/schemes/package.h"
#include "crypto/stream_cipher.h"

namespace strewfs {
namespace {

class AontRs final : public PackagedReedSolomon {
 public:
  using PackagedReedSolomon::PackagedReedSolomon;

  void encode(PieceSource& source, Random& random, MutableCells cells) override {
    const Key key = random.draw_key();
    seal(source, key, key, cells);
  }

  void decode(Cells cells, PieceSink& sink) override {
    const Package package = open(cells, sink.layout());
    StreamCipher mask(StreamCipher::Algorithm::kAesCtr, package.secret.view());
    mask.seek(0, sink.pieces().first * sink.layout().cell_bytes() + sink.window().offset);
    for (int index = sink.pieces().first; index < sink.pieces().end; ++index) {
      const ByteView masked = package.masked_pieces[index];
      const Range window = sink.window().intersect({0, masked.size()});
      const MutableByteView room = sink.room(index);
      mask.apply(masked.subspan(window.offset, window.size), room.subspan(window.offset));
      sink.deliver(index, room);
    }
  }
};

}  // namespace

constexpr SchemeDefinition kAontRsScheme = {
    .traits = {SchemeKind::kAontRs, "aont-rs", SecrecyRule::kAllButOne, CipherKind::kAes256Ctr,
               false},
    .make = make_scheme<AontRs>,
    .trailer_bytes = PackagedReedSolomon::kTrailerBytes,
};

}  // namespace strewfs
