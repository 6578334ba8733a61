#pragma once

#include <memory>

#include "backends/http/client.h"
#include "backends/http/protocol.h"
#include "backends/options.h"

namespace strewfs {

// S3 and its kin. The bucket is never made here, so that a mistyped name is reported.
std::unique_ptr<http::Protocol> make_protocol(const S3Options& options,
                                              const http::ClientOptions& client, Clock& clock);

// Where the bucket is: its name is in the host or is the path. `options.region` must be set.
http::Url locate_bucket(const S3Options& options);

}  // namespace strewfs
