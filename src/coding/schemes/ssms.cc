// Secret sharing made short (Krawczyk, 1994): encrypt and disperse the data, and share the key.
#include "coding/schemes/rs.h"
#include "coding/schemes/secret_split.h"
#include "coding/schemes/shamir.h"

namespace strewfs {
namespace {

class Ssms final : public ReedSolomon {
 public:
  using ReedSolomon::ReedSolomon;

  void encode_key(Random& random, MutableCells cells) override {
    const Key key = random.draw_key();
    std::vector<Bytes> shares =
        split_secret(key.view(), coding().share_count(), coding().secrecy, random);
    for (std::size_t i = 0; i < shares.size(); ++i) {
      copy_bytes(shares[i], cells[i]);
      wipe(shares[i]);
    }
    shared_key_ = key;
  }

  void decode_key(Cells cells) override {
    Key key;
    derive_from_key_cells(cells, kFirstCoefficient, key.mutable_view());
    shared_key_ = key;
  }

  void rebuild_key(Cells cells, int share, MutableByteView out) override {
    derive_from_key_cells(cells, share, out);
  }

  // One pass, under a key that takes both the shares and the volume key, serves for both.
  std::unique_ptr<PieceCipher> make_cipher() const override {
    if (!shared_key_) abort_on_bug(__FILE__, __LINE__);
    if (coding().cipher == CipherKind::kNone) {
      return make_piece_cipher(CipherKind::kAes256Ctr, *shared_key_);
    }
    return make_piece_cipher(coding().cipher,
                             keys().stripe.derive("strewfs ssms", shared_key_->view()));
  }

 private:
  void derive_from_key_cells(Cells cells, int symbol, MutableByteView out) const {
    shamir_code(coding().secrecy + 1, engine())
        .derive({0, cells}, {symbol, {&out, 1}}, {0, Key::kSize});
  }

  std::optional<Key> shared_key_;
};

}  // namespace

constexpr SchemeDefinition kSsmsScheme = {
    .traits = {SchemeKind::kSsms, "ssms", SecrecyRule::kBelowData, CipherKind::kAes256Ctr, false},
    .make = make_scheme<Ssms>,
    .direct_shares = ReedSolomon::direct_shares,
    .key_cell_bytes = Key::kSize,
};

}  // namespace strewfs
