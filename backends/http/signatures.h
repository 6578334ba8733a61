#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "backends/http/message.h"
#include "crypto/key.h"

// The value of a request's Authorization header. Every header that it has is signed.
namespace strewfs::http {

struct SigV4Scope {
  std::string_view region;
  std::string_view service;
};

// AWS Signature Version 4. The request must have its "host" and "x-amz-date" headers.
std::string sign_v4(const Request& request, std::string_view payload_sha256_hex, SigV4Scope scope,
                    const Secret& access_key, const Secret& secret_key);

// Azure's Shared Key; `key` is decoded. The request must have its "x-ms-date" header.
std::string sign_shared_key(const Request& request, std::string_view account, const Secret& key);

}  // namespace strewfs::http
