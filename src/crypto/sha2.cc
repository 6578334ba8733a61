#include "crypto/sha2.h"

#include <array>

#include "base/error.h"
#include "crypto/openssl.h"

namespace strewfs {
namespace {

constexpr std::array kNames = {"none", "SHA-256", "SHA-384", "SHA-512"};
constexpr std::array<std::size_t, kNames.size()> kSizes = {0, 32, 48, 64};

std::size_t index_of(HashKind kind) {
  const auto index = static_cast<std::size_t>(kind);
  if (index >= kNames.size()) fail(Fault::kCorrupt, "hash number {} is unknown", index);
  return index;
}

const EVP_MD* algorithm_of(HashKind kind) {
  static const std::array<const EVP_MD*, kNames.size()> algorithms = {
      nullptr, EVP_MD_fetch(nullptr, kNames[1], nullptr), EVP_MD_fetch(nullptr, kNames[2], nullptr),
      EVP_MD_fetch(nullptr, kNames[3], nullptr)};
  return algorithms[index_of(kind)];
}

}  // namespace

std::size_t digest_size(HashKind kind) {
  return kSizes[index_of(kind)];
}

const char* name_of(HashKind kind) {
  return kNames[index_of(kind)];
}

std::string sha2(HashKind kind, ByteView bytes) {
  require(kind != HashKind::kNone);
  std::string digest(digest_size(kind), '\0');
  check_openssl(EVP_Digest(bytes.data(), bytes.size(),
                           reinterpret_cast<std::uint8_t*>(digest.data()), nullptr,
                           algorithm_of(kind), nullptr));
  return digest;
}

}  // namespace strewfs
