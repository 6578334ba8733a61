#include "coding/schemes/secret_split.h"

#include <array>

#include "base/error.h"
#include "coding/schemes/shamir.h"

namespace strewfs {

std::vector<Bytes> split_secret(ByteView secret, int count, int secrecy, Random& random) {
  require(secrecy >= 0 && secrecy < count && count <= kMaxShares);
  Bytes noise(secrecy * secret.size());
  random.fill(noise);
  std::vector<ByteView> coefficients = {secret};
  for (int i = 0; i < secrecy; ++i) {
    coefficients.push_back(ByteView(noise).subspan(i * secret.size(), secret.size()));
  }

  std::vector<Bytes> shares(count, Bytes(secret.size()));
  const std::vector<MutableByteView> views(shares.begin(), shares.end());
  shamir_code(secrecy + 1, EngineKind::kIsal)
      .derive({kFirstCoefficient, coefficients}, {0, views}, {0, secret.size()});
  wipe(noise);
  return shares;
}

Bytes join_secret(const std::map<int, ByteView>& shares) {
  require(!shares.empty());
  Bytes secret(shares.begin()->second.size());
  std::array<ByteView, kMaxShares> known;
  for (const auto& [index, share] : shares) {
    if (index < 0 || index >= kMaxShares || share.size() != secret.size()) {
      fail(Fault::kCorrupt, "share {} of a secret does not fit the others", index);
    }
    known.at(index) = share;
  }
  const MutableByteView out = secret;
  shamir_code(static_cast<int>(shares.size()), EngineKind::kIsal)
      .derive({0, known}, {kFirstCoefficient, {&out, 1}}, {0, secret.size()});
  return secret;
}

}  // namespace strewfs
