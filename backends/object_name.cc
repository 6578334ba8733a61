#include "backends/object_name.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace strewfs {

bool is_our_leaf(std::string_view leaf) {
  return !leaf.empty() && std::ranges::all_of(leaf, [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '-';
  });
}

bool is_our_path(std::string_view path) {
  for (std::size_t slash = path.find('/'); slash != std::string_view::npos;
       slash = path.find('/')) {
    if (!is_our_leaf(path.substr(0, slash))) return false;
    path.remove_prefix(slash + 1);
  }
  return is_our_leaf(path);
}

void check_our_path(std::string_view path) {
  if (!is_our_path(path)) fail(Fault::kFailed, "\"{}\" cannot name an object", printable(path));
}

std::string_view folder_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? std::string_view() : path.substr(0, slash);
}

}  // namespace strewfs
