#include "base/error.h"
#include "base/text.h"
#include "config/config.h"
#include "config/paths.h"
#include "config/url.h"

namespace strewfs {
namespace {

// A YAML scalar that the config reader takes as exactly `text`.
std::string as_scalar(std::string_view text) {
  if (is_made_of(text, "/._-")) return std::string(text);
  std::string scalar = "'";
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.starts_with('\'') || text.starts_with("${")) scalar += text.front();
    scalar += text.front();
  }
  return scalar + "'";
}

std::string draft_backend(const std::string& location) {
  if (location.empty() || printable(location) != location || trim(location) != location) {
    fail(Fault::kUsage,
         "a backend is empty, starts or ends with a space, holds a control character or is not "
         "UTF-8; choose another place");
  }
  if (scheme_of(location) == "azure") {
    return fmt::format("\n    url: {}\n    key: ${{AZURE_STORAGE_KEY}}", as_scalar(location));
  }
  // Whatever looks like a URL is left for the reader to judge.
  const bool as_typed = location.find(':') < location.find('/') || location.starts_with("~/");
  return ' ' + as_scalar(as_typed ? location : absolute_path(location, current_directory()));
}

}  // namespace

std::string draft_config(const std::vector<std::string>& backends) {
  if (backends.size() < 2) {
    fail(Fault::kUsage,
         "one backend gives no redundancy; name three or more, or write a config with `parity: 0` "
         "and a passphrase (see strewfs.yaml(5))");
  }
  std::string text = "# A strewfs volume. strewfs.yaml(5) describes every setting.\n\nbackends:\n";
  for (std::size_t i = 0; i < backends.size(); ++i) {
    text += fmt::format("  backend{}:{}\n", i + 1, draft_backend(backends[i]));
  }
  if (backends.size() == 2) {
    text += "\n# Either of two backends holds the whole key, so a passphrase must guard it.\n";
    text += "key:\n  passphrase: ask\n";
  }
  return text;
}

}  // namespace strewfs
