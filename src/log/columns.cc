#include "log/columns.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/wire.h"
#include "log/segment.h"

namespace strewfs {
namespace {

// The columns, in their order.
constexpr std::size_t kKeyColumn = 0;
constexpr std::size_t kFormColumn = 1;
constexpr std::size_t kBytesColumn = 2;
constexpr std::size_t kFirstNumberColumn = 3;

// A record's form is one of these, or kBytesForm plus the count of its value's numbers.
constexpr std::size_t kDeletedForm = 0;
constexpr std::size_t kBytesForm = 1;

// A value that would make more numbers is likely to be text, or to hold random bytes.
constexpr std::size_t kMaxNumbers = 24;
using ValueNumbers = std::array<std::uint64_t, kMaxNumbers>;

// Returns how many numbers `value` is made of, or 0 if they would not give its very bytes back.
std::size_t split_into_numbers(std::string_view value, ValueNumbers& numbers) {
  std::size_t count = 0;
  int shift = 0;
  for (const std::uint8_t byte : as_bytes(value)) {
    if (count == kMaxNumbers || (shift > 0 && byte == 0) || (shift == 63 && byte > 1)) return 0;
    if (shift == 0) numbers[count] = 0;
    numbers[count] |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
    shift = byte < 0x80 ? 0 : shift + 7;
    if (shift == 0) ++count;
  }
  return shift == 0 ? count : 0;
}

std::string join_numbers(std::span<WireReader> columns, std::size_t count, ValueNumbers& last) {
  if (count > std::min(columns.size(), kMaxNumbers)) {
    fail(Fault::kCorrupt, "a stored record has more numbers than there are columns");
  }
  WireWriter value;
  for (std::size_t i = 0; i < count; ++i) {
    std::int64_t difference = 0;
    columns[i](difference);
    last[i] += static_cast<std::uint64_t>(difference);
    value(last[i]);
  }
  return value.take();
}

}  // namespace

std::vector<std::string> to_columns(std::string_view records) {
  std::array<WireWriter, kFirstNumberColumn + kMaxNumbers> writers;
  std::size_t most_numbers = 0;
  std::string last_key;
  ValueNumbers last{};
  ValueNumbers numbers{};
  while (!records.empty()) {
    Record record = take_record(records);
    const std::size_t shared = std::ranges::mismatch(last_key, record.key).in1 - last_key.begin();
    writers[kKeyColumn](shared, std::string_view(record.key).substr(shared));
    last_key = std::move(record.key);

    const std::size_t count = split_into_numbers(record.content(), numbers);
    writers[kFormColumn](record.value ? kBytesForm + count : kDeletedForm);
    if (record.value && count == 0) writers[kBytesColumn](record.content());
    for (std::size_t i = 0; i < count; ++i) {
      writers[kFirstNumberColumn + i](static_cast<std::int64_t>(numbers[i] - last[i]));
      last[i] = numbers[i];
    }
    most_numbers = std::max(most_numbers, count);
  }
  std::vector<std::string> columns;
  for (WireWriter& writer : std::span(writers).first(kFirstNumberColumn + most_numbers)) {
    columns.push_back(writer.take());
  }
  return columns;
}

std::string from_columns(const std::vector<std::string>& columns) {
  if (columns.size() < kFirstNumberColumn) fail(Fault::kCorrupt, "stored records lack a column");
  std::vector<WireReader> readers(columns.begin(), columns.end());
  std::string records;
  std::string key;
  ValueNumbers last{};
  while (readers[kKeyColumn].has_more()) {
    std::size_t shared = 0;
    std::string_view rest;
    readers[kKeyColumn](shared, rest);
    if (shared > key.size()) fail(Fault::kCorrupt, "a stored key repeats more than the one before");
    key.replace(shared, std::string::npos, rest);

    std::size_t form = 0;
    readers[kFormColumn](form);
    std::optional<std::string> value;
    if (form == kBytesForm) {
      readers[kBytesColumn](value.emplace());
    } else if (form != kDeletedForm) {
      value = join_numbers(std::span(readers).subspan(kFirstNumberColumn), form - kBytesForm, last);
    }
    append_record(records, key, value);
    if (records.size() > kMaxSegmentBytes) {
      fail(Fault::kCorrupt, "a commit is larger than any we write");
    }
  }
  return records;
}

}  // namespace strewfs
