#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace strewfs {

constexpr std::size_t kMaxConfigBytes = kMiB;

// YAML as it was written: every scalar is text, repeated keys are kept, and aliases are copies.
struct YamlNode {
  enum class Kind : std::uint8_t { kNothing, kText, kList, kMap };

  Kind kind = Kind::kNothing;
  int line = 1;     // of the key, if there is one
  std::string key;  // in a map
  std::string text;
  std::vector<YamlNode> children;
};

// Reads one document in bounded time and memory. Throws kUsage, and never quotes `bytes`.
YamlNode parse_yaml(std::string_view bytes, std::string_view file_name);

[[noreturn]] void refuse_line(std::string_view file_name, int line, std::string_view problem);

}  // namespace strewfs
