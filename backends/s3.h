#pragma once

#include <memory>

#include "backends/http/client.h"
#include "backends/http/protocol.h"
#include "backends/options.h"

namespace strewfs {

// S3 and its kin. The bucket is never made here, so that a mistyped name is reported.
std::unique_ptr<http::Protocol> make_protocol(const S3Options& options,
                                              const http::ClientOptions& client, Clock& clock);

// Where AWS offers `service` in `region`, or in us-east-1 if that is empty.
std::string aws_endpoint(const std::string& region, std::string_view service = "s3");
// Never kAutomatic.
S3Addressing addressing_of(const S3Options& options);
// Where the bucket is: its name is in the host or is the path.
http::Url locate_bucket(const S3Options& options);

}  // namespace strewfs
