#include "base/wire.h"

#include "base/error.h"

namespace strewfs {
namespace {

// Every field of every record is read here, so these stay out of the way.
[[noreturn, gnu::cold, gnu::noinline]] void refuse_short_record() {
  fail(Fault::kCorrupt, "a stored record is cut short");
}

[[noreturn, gnu::cold, gnu::noinline]] void refuse_wide_number() {
  fail(Fault::kCorrupt, "a stored number is out of range");
}

}  // namespace

void WireWriter::put_number(std::uint64_t value) {
  if (value < 0x80) return out_.push_back(static_cast<char>(value));
  std::array<char, 10> bytes{};
  std::size_t size = 0;
  for (; value >= 0x80; value >>= 7) bytes[size++] = static_cast<char>(value | 0x80);
  bytes[size++] = static_cast<char>(value);
  out_.append(bytes.data(), size);
}

void WireWriter::put(std::string_view text) {
  put_number(text.size());
  out_ += text;
}

std::uint64_t WireReader::get_number(std::uint64_t max) {
  std::uint64_t value = 0;
  for (std::size_t size = 1, shift = 0; shift < 64; ++size, shift += 7) {
    if (size > rest_.size()) refuse_short_record();
    const auto byte = static_cast<std::uint8_t>(rest_[size - 1]);
    if (shift == 63 && byte > 1) break;
    value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    if (value > max) break;
    if (byte >= 0x80) continue;
    rest_.remove_prefix(size);
    return value;
  }
  refuse_wide_number();
}

std::string_view WireReader::get_bytes(std::uint64_t size) {
  if (size > rest_.size()) refuse_short_record();
  const std::string_view bytes = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return bytes;
}

}  // namespace strewfs
