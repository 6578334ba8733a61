#pragma once

#include <memory>

namespace strewfs {

template <auto kFree>
struct FreeWith {
  void operator()(auto* pointer) const { kFree(pointer); }
};

// The one owner of a C library's object: Handle<sqlite3, sqlite3_close>.
template <typename T, auto kFree>
using Handle = std::unique_ptr<T, FreeWith<kFree>>;

}  // namespace strewfs
