#pragma once

#include <string>

#include "control/protocol.h"

namespace strewfs {

// `request`, with what a daemon needs to read VOLUME's config as this process would: the file's
// path, and this process's values of the variables that it uses. Those may be secrets, so they go
// nowhere but into the daemon's socket.
Json with_edited_config(Json request, const std::string& volume);

}  // namespace strewfs
