#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fs/posix.h"

namespace strewfs {

enum class XattrMode : std::uint8_t { kEither, kCreate, kReplace };

// Extended attributes. Thread-safe.
class Xattrs {
 public:
  explicit Xattrs(Tree& tree) : tree_(tree) {}

  // Whether a file can have an attribute of this name; changing any other is EOPNOTSUPP.
  static bool supports(std::string_view name);

  std::optional<std::string> get(InodeId id, std::string_view name);
  std::vector<std::string> list(InodeId id);
  void set(InodeId id, std::string_view name, std::string_view value, XattrMode mode);
  void remove(InodeId id, std::string_view name);

 private:
  void count_new_name(InodeId id, std::string_view name);

  Tree& tree_;
  // The file that last gained an attribute, and the size of its names. Transactions guard both.
  InodeId counted_ = InodeId::kNone;
  std::size_t list_bytes_ = 0;
};

}  // namespace strewfs
