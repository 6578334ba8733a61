#include "coding/schemes/piece_cipher.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "coding/schemes/scratch.h"
#include "crypto/cbc.h"
#include "crypto/gcm.h"
#include "crypto/stream_cipher.h"

namespace strewfs {
namespace {

ByteView part(ByteView bytes, Range range) {
  return bytes.subspan(range.offset, range.size);
}

Nonce nonce_for(PiecePlace place) {
  return make_nonce(static_cast<std::uint32_t>(place.index), place.row_number);
}

class NoCipher final : public PieceCipher {
 public:
  ByteView encrypt(PiecePlace /*place*/, ByteView plain, MutableByteView /*room*/) override {
    return plain;
  }

  void decrypt(PiecePlace /*place*/, ByteView piece, Range wanted, MutableByteView out) override {
    if (part(piece, wanted).data() != out.data()) copy_bytes(part(piece, wanted), out);
  }
};

// One key stream for each row.
class CounterCipher final : public PieceCipher {
 public:
  CounterCipher(StreamCipher::Algorithm algorithm, ByteView key) : stream_(algorithm, key) {}

  ByteView encrypt(PiecePlace place, ByteView plain, MutableByteView room) override {
    apply({place.row_number, place.offset}, plain, room);
    return room;
  }

  void decrypt(PiecePlace place, ByteView piece, Range wanted, MutableByteView out) override {
    apply({place.row_number, place.offset + wanted.offset}, part(piece, wanted), out);
  }

 private:
  struct Position {
    std::uint64_t row_number = 0;
    std::uint64_t offset = 0;

    bool operator==(const Position&) const = default;
  };

  void apply(Position position, ByteView in, MutableByteView out) {
    if (position != next_) stream_.seek(position.row_number, position.offset);
    stream_.apply(in, out);
    next_ = {position.row_number, position.offset + in.size()};
  }

  StreamCipher stream_;
  Position next_;
};

class GcmCipher final : public PieceCipher {
 public:
  explicit GcmCipher(ByteView key) : gcm_(key) {}

  ByteView encrypt(PiecePlace place, ByteView plain, MutableByteView room) override {
    copy_bytes(gcm_.encrypt(nonce_for(place), {}, plain, room), room.subspan(plain.size()));
    return room;
  }

  Range needs(Range /*wanted*/, std::size_t piece_bytes) const override { return {0, piece_bytes}; }

  void decrypt(PiecePlace place, ByteView piece, Range wanted, MutableByteView out) override {
    const ByteView body = piece.first(piece.size() - sizeof(Tag));
    const bool whole = wanted.size == body.size();
    const MutableByteView plain = whole ? out : scratch_.cell(0, 1, body.size());
    if (!gcm_.decrypt(nonce_for(place), {}, body, piece.last(sizeof(Tag)), plain)) {
      fail(Fault::kCorrupt, "row {} does not decrypt: the GCM tag of its piece {} is wrong",
           place.row_number, place.index);
    }
    if (!whole) copy_bytes(part(plain, wanted), out);
  }

 private:
  Gcm gcm_;
  Scratch scratch_;
};

// A piece's IV is its place, encrypted. That takes a key of its own: under the data's key, a chosen
// plaintext could reveal the IV of a later piece.
class CbcCipher final : public PieceCipher {
 public:
  CbcCipher(const Key& key, std::size_t key_bytes)
      : key_(key),
        key_bytes_(key_bytes),
        iv_maker_(Cbc::Direction::kEncrypt, key.derive("strewfs cbc iv").view()) {}

  ByteView encrypt(PiecePlace place, ByteView plain, MutableByteView room) override {
    if (!encryptor_) encryptor_.emplace(Cbc::Direction::kEncrypt, key_.view().first(key_bytes_));
    encryptor_->run(iv_for(place), plain, room);
    return room;
  }

  Range needs(Range wanted, std::size_t /*piece_bytes*/) const override {
    const Range blocks = blocks_around(wanted);
    const std::uint64_t chained = std::min<std::uint64_t>(blocks.offset, Cbc::kBlockBytes);
    return {blocks.offset - chained, blocks.size + chained};
  }

  void decrypt(PiecePlace place, ByteView piece, Range wanted, MutableByteView out) override {
    if (!decryptor_) decryptor_.emplace(Cbc::Direction::kDecrypt, key_.view().first(key_bytes_));
    const Range blocks = blocks_around(wanted);
    Cbc::Block iv{};
    if (blocks.offset == 0) {
      iv = iv_for(place);
    } else {
      copy_bytes(piece.subspan(blocks.offset - iv.size(), iv.size()), iv);
    }
    const MutableByteView plain = blocks == wanted ? out : scratch_.cell(0, 1, blocks.size);
    decryptor_->run(iv, part(piece, blocks), plain);
    if (blocks != wanted)
      copy_bytes(plain.subspan(wanted.offset - blocks.offset, wanted.size), out);
  }

 private:
  static Range blocks_around(Range range) {
    const std::uint64_t from = range.offset - range.offset % Cbc::kBlockBytes;
    return {from, round_up(range.end(), Cbc::kBlockBytes) - from};
  }

  Cbc::Block iv_for(PiecePlace place) {
    Cbc::Block block{};
    copy_bytes(nonce_for(place), block);
    iv_maker_.run({}, block, block);
    return block;
  }

  Key key_;
  std::size_t key_bytes_;
  Cbc iv_maker_;
  std::optional<Cbc> encryptor_;
  std::optional<Cbc> decryptor_;
  Scratch scratch_;
};

enum class Mode : std::uint8_t { kNone, kCtr, kGcm, kCbc, kChacha };

struct CipherDefinition {
  CipherKind kind;
  std::string_view name;
  Mode mode;
  std::size_t key_bytes;
};

constexpr std::array kCiphers = {
    CipherDefinition{CipherKind::kNone, "none", Mode::kNone, 0},
    CipherDefinition{CipherKind::kAes128Ctr, "aes-128-ctr", Mode::kCtr, 16},
    CipherDefinition{CipherKind::kAes192Ctr, "aes-192-ctr", Mode::kCtr, 24},
    CipherDefinition{CipherKind::kAes256Ctr, "aes-256-ctr", Mode::kCtr, 32},
    CipherDefinition{CipherKind::kAes128Gcm, "aes-128-gcm", Mode::kGcm, 16},
    CipherDefinition{CipherKind::kAes192Gcm, "aes-192-gcm", Mode::kGcm, 24},
    CipherDefinition{CipherKind::kAes256Gcm, "aes-256-gcm", Mode::kGcm, 32},
    CipherDefinition{CipherKind::kAes128Cbc, "aes-128-cbc", Mode::kCbc, 16},
    CipherDefinition{CipherKind::kAes192Cbc, "aes-192-cbc", Mode::kCbc, 24},
    CipherDefinition{CipherKind::kAes256Cbc, "aes-256-cbc", Mode::kCbc, 32},
    CipherDefinition{CipherKind::kChacha20, "chacha20", Mode::kChacha, 32},
};

const CipherDefinition& definition_of(CipherKind cipher) {
  const auto* found = std::ranges::find(kCiphers, cipher, &CipherDefinition::kind);
  if (found == kCiphers.end()) {
    fail(Fault::kCorrupt, "cipher number {} is unknown", static_cast<int>(cipher));
  }
  return *found;
}

}  // namespace

std::string_view name_of(CipherKind cipher) {
  return definition_of(cipher).name;
}

std::vector<CipherKind> all_ciphers() {
  std::vector<CipherKind> kinds(kCiphers.size());
  std::ranges::transform(kCiphers, kinds.begin(), &CipherDefinition::kind);
  return kinds;
}

std::size_t tag_size(CipherKind cipher) {
  return definition_of(cipher).mode == Mode::kGcm ? sizeof(Tag) : 0;
}

std::unique_ptr<PieceCipher> make_piece_cipher(CipherKind cipher, const Key& key) {
  const CipherDefinition& definition = definition_of(cipher);
  const ByteView key_bytes = key.view().first(definition.key_bytes);
  switch (definition.mode) {
    case Mode::kNone:
      return std::make_unique<NoCipher>();
    case Mode::kCtr:
      return std::make_unique<CounterCipher>(StreamCipher::Algorithm::kAesCtr, key_bytes);
    case Mode::kChacha:
      return std::make_unique<CounterCipher>(StreamCipher::Algorithm::kChacha20, key_bytes);
    case Mode::kGcm:
      return std::make_unique<GcmCipher>(key_bytes);
    case Mode::kCbc:
      return std::make_unique<CbcCipher>(key, definition.key_bytes);
  }
  abort_on_bug(__FILE__, __LINE__);
}

}  // namespace strewfs
