#include "config/encoding.h"

#include <iconv.h>

#include "base/error.h"
#include "base/handle.h"
#include "crypto/key.h"

namespace strewfs {

std::optional<std::string> decode_text(std::string_view bytes) {
  using namespace std::string_view_literals;
  // UTF-8 text has none of these bytes. Which UTF-16 it is, iconv learns from the mark, if there is
  // one.
  if (bytes.substr(0, 2).find_first_of("\0\xfe\xff"sv) == std::string_view::npos) {
    return std::string(bytes.substr(bytes.starts_with("\ufeff") ? 3 : 0));
  }
  iconv_t opened = iconv_open("UTF-8", bytes.front() == '\0' ? "UTF-16BE" : "UTF-16");
  if (opened == reinterpret_cast<iconv_t>(-1)) fail_errno("cannot convert from UTF-16");
  const Handle<void, iconv_close> converter(opened);
  std::string text(2 * bytes.size(), '\0');
  char* from = const_cast<char*>(bytes.data());
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv(converter.get(), &from, &unread, &to, &room);
  text.resize(text.size() - room);
  if (unread == 0) return text;
  const Secret wiped(std::move(text));
  return std::nullopt;
}

}  // namespace strewfs
