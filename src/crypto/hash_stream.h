#pragma once

#include <memory>

#include "base/bytes.h"
#include "crypto/hash.h"

struct evp_md_ctx_st;

namespace strewfs {

// SHA-256 of bytes that come in parts. Not thread-safe.
class Sha256Stream {
 public:
  Sha256Stream();

  void add(ByteView bytes);
  Digest finish() &&;

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace strewfs
