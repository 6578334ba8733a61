#include "config/secrets.h"

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "config/encoding.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxSecretBytes = 64 * kKiB;

std::string read_secret_file(const Setting& setting) {
  const std::string path = setting.path();
  std::string bytes;
  try {
    bytes = read_file(path, kMaxSecretBytes);
  } catch (const Error& error) {
    setting.refuse("must name a file that holds the secret: {}", error.what());
  }
  std::string secret(trim(decode_text(bytes).value_or("")));
  if (secret.empty() || printable(secret) != secret) {
    setting.refuse("names {}, which is not one line of text; put the secret alone in it", path);
  }
  return secret;
}

}  // namespace

std::string read_secret(const Setting& entry, const std::string& key) {
  const std::optional<Setting> value = entry.find(key);
  const std::optional<Setting> file = entry.find(key + "_file");
  if (value && file) file->refuse("competes with \"{}\"; remove one", key);
  if (file) return read_secret_file(*file);
  return value ? value->text() : "";
}

}  // namespace strewfs
