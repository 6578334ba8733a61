#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"

// The encoding of everything that is stored. A struct takes part by naming its fields in order,
// once for both directions:
//
//   static void fields(auto& self, auto& wire) { wire(self.size, self.name); }
//
// Unsigned integers, enums and bools are LEB128; signed integers are zigzagged first; a byte array
// is its bytes; a string or a vector is its length and then its items.
//
// A struct can grow at its end if that end is known: it is a whole value, or declares `kIsSized`,
// which stores it as a string of its fields. A reader skips the fields that it does not know, and
// leaves those that are absent as they are:
//
//   if (wire.has_more()) wire(self.added_later);
namespace strewfs {

template <typename T>
concept WireUnsigned = std::unsigned_integral<T> || std::is_enum_v<T>;

template <typename T>
concept WireSized = T::kIsSized;

class WireWriter {
 public:
  template <typename... Values>
  void operator()(const Values&... values) {
    (put(values), ...);
  }

  static bool has_more() { return true; }
  std::size_t size() const { return out_.size(); }
  std::string take() { return std::move(out_); }

 private:
  void put_number(std::uint64_t value);
  void put(WireUnsigned auto value) { put_number(static_cast<std::uint64_t>(value)); }
  void put(std::signed_integral auto value) {
    const std::int64_t wide = value;
    put_number(static_cast<std::uint64_t>(wide) << 1 ^ static_cast<std::uint64_t>(wide >> 63));
  }
  void put(std::string_view text);
  void put(const Timestamp& time) { (*this)(time.seconds, time.nanoseconds); }
  template <std::size_t kSize>
  void put(const std::array<std::uint8_t, kSize>& bytes) {
    out_ += as_text(bytes);
  }
  template <typename T>
  void put(const std::vector<T>& items) {
    put_number(items.size());
    for (const T& item : items) put(item);
  }
  template <typename T>
    requires requires(const T& value, WireWriter& wire) { T::fields(value, wire); }
  void put(const T& value) {
    if constexpr (WireSized<T>) {
      WireWriter inner;
      T::fields(value, inner);
      put(inner.out_);
    } else {
      T::fields(value, *this);
    }
  }

  std::string out_;
};

// Throws kCorrupt on bytes that are cut short or out of range. `bytes` must outlive it.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes) : rest_(bytes) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (get(values), ...);
  }

  bool has_more() const { return !rest_.empty(); }
  std::string_view rest() const { return rest_; }

 private:
  std::uint64_t get_number(std::uint64_t max);
  std::string_view get_bytes(std::uint64_t size);
  template <std::unsigned_integral T>
  void get(T& value) {
    value = static_cast<T>(get_number(std::numeric_limits<T>::max()));
  }
  template <typename T>
    requires std::is_enum_v<T>
  void get(T& value) {
    value = static_cast<T>(get_number(std::numeric_limits<std::underlying_type_t<T>>::max()));
  }
  template <std::signed_integral T>
  void get(T& value) {
    const std::uint64_t zigzag = get_number(std::numeric_limits<std::make_unsigned_t<T>>::max());
    value = static_cast<T>(zigzag >> 1 ^ -(zigzag & 1));
  }
  void get(std::string_view& text) { text = get_bytes(get_number(rest_.size())); }
  void get(std::string& text) { text = get_bytes(get_number(rest_.size())); }
  void get(Timestamp& time) { (*this)(time.seconds, time.nanoseconds); }
  template <std::size_t kSize>
  void get(std::array<std::uint8_t, kSize>& bytes) {
    copy_bytes(as_bytes(get_bytes(kSize)), bytes);
  }
  template <typename T>
  void get(std::vector<T>& items) {
    items.clear();
    for (std::uint64_t left = get_number(rest_.size()); left > 0; --left) get(items.emplace_back());
  }
  template <typename T>
    requires requires(T& value, WireReader& wire) { T::fields(value, wire); }
  void get(T& value) {
    if constexpr (WireSized<T>) {
      WireReader inner(get_bytes(get_number(rest_.size())));
      T::fields(value, inner);
    } else {
      T::fields(value, *this);
    }
  }

  std::string_view rest_;
};

template <typename... Values>
std::string to_wire(const Values&... values) {
  WireWriter wire;
  wire(values...);
  return wire.take();
}

template <typename T>
T from_wire(std::string_view bytes) {
  T value{};
  WireReader wire(bytes);
  wire(value);
  return value;
}

}  // namespace strewfs
