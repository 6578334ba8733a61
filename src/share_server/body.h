#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/file.h"

namespace strewfs::serve {

// The body of a request or a reply, while it crosses the network. The client sets that pace, so a
// long body waits in a temporary file and holds none of the memory that all users share. Calls
// throw as those of base/file.h do.
class Body {
 public:
  // Up to here a body stays in memory, as a part of what each connection costs.
  static constexpr std::uint64_t kMostInMemoryBytes = 64 * kKiB;

  Body() = default;
  explicit Body(std::string_view bytes) { append(bytes); }

  void append(std::string_view part);
  std::uint64_t size() const { return size_bytes_; }
  std::string read_all() const;
  // The file that holds it, which the body then lacks; none if it is in memory.
  Descriptor take_file() { return Descriptor(file_.release()); }

 private:
  std::string bytes_;
  Descriptor file_;
  std::uint64_t size_bytes_ = 0;
};

}  // namespace strewfs::serve
