#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/server_config.h"
#include "crypto/hash.h"
#include "serve/depot.h"
#include "store/memory_gate.h"

namespace strewfs::serve {

struct Request {
  std::string method;
  std::string target;                          // as it was sent
  std::map<std::string, std::string> headers;  // by their names in lower case

  std::string_view header(const std::string& name) const;
};

struct Reply {
  unsigned status = 0;
  std::string body;
  std::map<std::string, std::string> headers;
  std::unique_ptr<MemoryGate::Pass> pass;  // for the body, until it is sent
};

// What the head of a request has earned.
struct Admission {
  std::optional<Reply> refusal;
  std::string user;
  std::string path;                         // with no slash at either end
  std::optional<std::uint64_t> body_bytes;  // nothing if the request does not say
  std::unique_ptr<MemoryGate::Pass> pass;   // only if the body is to be kept
};

// The part of WebDAV that our backend speaks, over a depot. Thread-safe; calls may wait for memory.
class Dav {
 public:
  Dav(const ServerConfig& config, Depot& depot, std::uint64_t memory_bytes);

  Admission admit(const Request& request);
  // Of a request that was not refused. Failures become replies, which never give their cause.
  Reply answer(const Request& request, const Admission& admission, ByteView body);

 private:
  struct Account {
    std::string name;
    Digest credentials;
  };

  std::optional<std::string> authenticate(std::string_view authorization) const;
  std::optional<Reply> find_refusal(const Request& request, Admission& admission) const;
  Reply dispatch(const Request& request, const Admission& admission, ByteView body);
  Reply get(const Admission& admission, std::string_view range_header);
  Reply propfind(const Admission& admission, std::string_view depth);

  Depot& depot_;
  std::vector<Account> accounts_;
  const std::uint64_t max_body_bytes_;
  MemoryGate gate_;
};

}  // namespace strewfs::serve
