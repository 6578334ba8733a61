#include "base/wire.h"

#include "base/error.h"

namespace strewfs {

void WireWriter::put_number(std::uint64_t value) {
  for (; value >= 0x80; value >>= 7) out_ += static_cast<char>(value | 0x80);
  out_ += static_cast<char>(value);
}

void WireWriter::put(std::string_view text) {
  put_number(text.size());
  out_ += text;
}

std::uint64_t WireReader::get_number(std::uint64_t max) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(get_bytes(1).front());
    if (shift == 63 && byte > 1) break;
    value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    if (value > max) break;
    if (byte < 0x80) return value;
  }
  fail(Fault::kCorrupt, "a stored number is out of range");
}

std::string_view WireReader::get_bytes(std::uint64_t size) {
  if (size > rest_.size()) fail(Fault::kCorrupt, "a stored record is cut short");
  const std::string_view bytes = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return bytes;
}

}  // namespace strewfs
