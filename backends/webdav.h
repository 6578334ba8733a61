#pragma once

#include <memory>

#include "backends/http/client.h"
#include "backends/http/protocol.h"
#include "backends/options.h"

namespace strewfs {

// WebDAV, with basic or bearer authentication.
std::unique_ptr<http::Protocol> make_protocol(const WebDavOptions& options,
                                              const http::ClientOptions& client, Clock& clock);

}  // namespace strewfs
