#include "crypto/base64.h"

#include <openssl/evp.h>

#include <algorithm>

namespace strewfs {

std::string to_base64(ByteView bytes) {
  std::string text((divide_up(bytes.size(), 3) * 4) + 1, '\0');
  text.resize(static_cast<std::size_t>(EVP_EncodeBlock(
      reinterpret_cast<std::uint8_t*>(text.data()), bytes.data(), static_cast<int>(bytes.size()))));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<std::uint8_t*>(bytes.data()),
                                   as_bytes(text).data(), static_cast<int>(text.size()));
  const auto padding = std::ranges::count(text, '=');
  if (size < padding || padding > 2) return std::nullopt;
  bytes.resize(static_cast<std::size_t>(size - padding));
  return bytes;
}

}  // namespace strewfs
