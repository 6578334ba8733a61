#include "config/secrets.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "config/encoding.h"

namespace strewfs {
namespace {

constexpr std::size_t kMaxSecretBytes = 64 * kKiB;

// Empty unless `bytes` are one line of text.
std::string secret_in(std::string_view bytes) {
  std::string secret(trim(decode_text(bytes).value_or("")));
  return printable(secret) == secret ? std::move(secret) : "";
}

std::string read_secret_file(const Setting& setting) {
  const std::string path = setting.path();
  std::string bytes;
  try {
    bytes = read_file(path, kMaxSecretBytes);
  } catch (const Error& error) {
    setting.refuse("must name a file that holds the secret: {}", error.what());
  }
  std::string secret = secret_in(bytes);
  if (secret.empty()) {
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

std::optional<Secret> read_secret_again(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  Secret secret(secret_in(Secret(read_file(path, kMaxSecretBytes)).reveal()));
  if (secret.empty()) fail(Fault::kUsage, "{} is not one line of text", printable(path));
  return secret;
}

}  // namespace strewfs
