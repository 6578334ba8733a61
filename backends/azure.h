#pragma once

#include <memory>

#include "backends/http/client.h"
#include "backends/http/protocol.h"
#include "backends/options.h"

namespace strewfs {

// Azure Blob Storage. The container is never made here, so that a mistyped name is reported.
std::unique_ptr<http::Protocol> make_protocol(const AzureOptions& options,
                                              const http::ClientOptions& client, Clock& clock);

}  // namespace strewfs
