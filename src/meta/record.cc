#include "meta/record.h"

#include <endian.h>

#include "base/error.h"
#include "base/wire.h"

namespace strewfs {
namespace {

constexpr std::size_t kNumberSize = 8;

std::string_view after(std::string_view key, std::size_t size) {
  if (key.size() < size) fail(Fault::kCorrupt, "a stored record's key is cut short");
  return key.substr(size);
}

}  // namespace

void overlay(Changes& changes, Changes newer) {
  newer.merge(changes);
  changes = std::move(newer);
}

void append_key_part(std::string& key, std::uint64_t number) {
  const std::uint64_t big_endian = htobe64(number);
  key.append(reinterpret_cast<const char*>(&big_endian), sizeof big_endian);
}

std::string end_of_prefix(std::string_view prefix) {
  std::string end(prefix.substr(0, prefix.find_last_not_of('\xff') + 1));
  if (end.empty()) return "\xff";  // no table has that number
  end.back() = static_cast<char>(static_cast<std::uint8_t>(end.back()) + 1);
  return end;
}

Table table_of(std::string_view key) {
  after(key, 1);
  return static_cast<Table>(key.front());
}

std::uint64_t key_number(std::string_view key, std::size_t index) {
  key_name(key, index + 1);
  std::uint64_t number = 0;
  for (const char byte : key_name(key, index).substr(0, kNumberSize)) {
    number = number << 8 | static_cast<std::uint8_t>(byte);
  }
  return number;
}

std::string_view key_name(std::string_view key, std::size_t numbers_before) {
  return after(key, 1 + numbers_before * kNumberSize);
}

void append_record(std::string& records, std::string_view key,
                   const std::optional<std::string>& value) {
  // Piece by piece, since a string as short as a size needs no allocation.
  records.append(to_wire(key.size())).append(key).push_back(value ? 1 : 0);
  if (value) records.append(to_wire(value->size())).append(*value);
}

Record take_record(std::string_view& records) {
  Record record;
  bool has_value = false;
  WireReader wire(records);
  wire(record.key, has_value);
  if (has_value) wire(record.value.emplace());
  records = wire.rest();
  return record;
}

}  // namespace strewfs
