#pragma once

#include "log/commit.h"

namespace strewfs {

// A commit of format 1, which is only read. Throws kCorrupt.
Commit decode_format1_commit(std::string_view bytes);

}  // namespace strewfs
