#pragma once

#include <memory>
#include <vector>

#include "base/error.h"
#include "coding/gf/linear_code.h"
#include "coding/schemes/pieces.h"
#include "coding/schemes/row_codec.h"

// What a scheme implements. Code outside this folder uses row_codec.h.
namespace strewfs {

struct SchemeSetup {
  Coding coding;
  CodecKeys keys;
  EngineKind engine;
};

// Turns the pieces of one stripe's rows into cells and back. RowCodec has checked the number and
// the sizes of the cells. Not thread-safe.
class Scheme {
 public:
  explicit Scheme(const SchemeSetup& setup) : setup_(setup) {}
  virtual ~Scheme() = default;

  virtual void encode(PieceSource& source, Random& random, MutableCells cells) = 0;
  // Throws kCorrupt if the cells do not suffice.
  virtual void decode(Cells cells, PieceSink& sink) = 0;
  // The code whose symbol i is share i.
  virtual LinearCode share_code() const = 0;

  virtual std::unique_ptr<PieceCipher> make_cipher() const {
    return make_piece_cipher(coding().cipher, setup_.keys.stripe);
  }

  // Only for a scheme with key cells.
  virtual void encode_key(Random& /*random*/, MutableCells /*cells*/) { require(false); }
  virtual void decode_key(Cells /*cells*/) { require(false); }
  virtual void rebuild_key(Cells /*cells*/, int /*share*/, MutableByteView /*out*/) {
    require(false);
  }

 protected:
  const Coding& coding() const { return setup_.coding; }
  const CodecKeys& keys() const { return setup_.keys; }
  EngineKind engine() const { return setup_.engine; }

 private:
  const SchemeSetup& setup_;  // outlives the scheme
};

struct SchemeDefinition {
  SchemeTraits traits;
  std::unique_ptr<Scheme> (*make)(const SchemeSetup&);
  // The shares that give `pieces` without solving the code; null if no such shortcut exists.
  ShareSet (*direct_shares)(const Coding&, PieceRange pieces) = nullptr;
  // Why the scheme cannot take the coding's cipher; null if it takes all.
  std::optional<std::string> (*find_cipher_flaw)(CipherKind) = nullptr;
  std::size_t trailer_bytes = 0;  // the scheme's own, at the end of each row's last piece
  std::size_t key_cell_bytes = 0;
};

// Throws kCorrupt for a number that names no scheme.
const SchemeDefinition& definition_of(SchemeKind scheme);

// The table in coding.cc lists them.
extern const SchemeDefinition kRsScheme;
extern const SchemeDefinition kAesScheme;
extern const SchemeDefinition kChachaScheme;
extern const SchemeDefinition kSsmsScheme;
extern const SchemeDefinition kAontRsScheme;
extern const SchemeDefinition kCaontRsScheme;
extern const SchemeDefinition kShamirScheme;
extern const SchemeDefinition kSecureRaidScheme;

template <typename Implementation>
std::unique_ptr<Scheme> make_scheme(const SchemeSetup& setup) {
  return std::make_unique<Implementation>(setup);
}

inline std::vector<ByteView> read_only(MutableCells cells) {
  return {cells.begin(), cells.end()};
}

}  // namespace strewfs
