#include "config/encoding.h"

#include <iconv.h>

#include <cstdint>

#include "base/error.h"
#include "base/handle.h"
#include "crypto/key.h"

namespace strewfs {
namespace {

using namespace std::string_view_literals;

// By the byte order mark, or by the zeros of a first character that is ASCII (YAML 1.2, 5.2).
const char* wide_encoding_of(std::string_view bytes) {
  if (bytes.size() < 4) return nullptr;
  if (bytes.starts_with("\0\0"sv)) return "UTF-32BE";
  if (bytes.starts_with("\xfe\xff") || bytes[0] == '\0') return "UTF-16BE";
  if (!bytes.starts_with("\xff\xfe") && bytes[1] != '\0') return nullptr;
  return bytes.substr(2, 2) == "\0\0"sv ? "UTF-32LE" : "UTF-16LE";
}

std::optional<std::string> to_utf8(std::string input, const char* encoding) {
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1) {
    fail_errno(fmt::format("cannot convert from {}", encoding));
  }
  const Handle<void, iconv_close> converter(opened);
  std::string output(2 * input.size(), '\0');
  char* from = input.data();
  char* to = output.data();
  std::size_t unread = input.size();
  std::size_t room = output.size();
  iconv(converter.get(), &from, &unread, &to, &room);
  const Secret wiped(std::move(input));
  if (unread > 0) return std::nullopt;
  output.resize(output.size() - room);
  return output;
}

}  // namespace

std::optional<std::string> decode_text(std::string_view bytes) {
  const char* encoding = wide_encoding_of(bytes);
  std::optional<std::string> utf8 =
      encoding != nullptr ? to_utf8(std::string(bytes), encoding) : std::string(bytes);
  if (!utf8) return std::nullopt;
  const Secret decoded(std::move(*utf8));  // it may be a passphrase, so no copy stays behind

  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string_view rest = decoded.reveal();
  while (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  std::string text;
  text.reserve(rest.size());
  for (; !rest.empty(); rest.remove_prefix(1)) {
    if (!rest.starts_with("\r\n")) text += rest.front() == '\r' ? '\n' : rest.front();
  }
  return text;
}

}  // namespace strewfs
