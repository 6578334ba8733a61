#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/memory_gate.h"
#include "config/server_config.h"
#include "crypto/hash.h"
#include "share_server/body.h"
#include "share_server/dedup_store.h"

namespace strewfs::serve {

struct Request {
  std::string method;
  std::string target;                          // as it was sent
  std::map<std::string, std::string> headers;  // by their names in lower case

  std::string_view header(const std::string& name) const;
};

struct Reply {
  unsigned status = 0;
  Body body;
  std::map<std::string, std::string> headers;
  std::unique_ptr<MemoryGate::Pass> pass;  // of the user's room for bodies, until it is sent
};

// What the head of a request has earned.
struct Admission {
  std::optional<Reply> refusal;
  std::string user;                         // empty if the login is wrong
  std::string path;                         // with no slash at either end
  std::optional<std::uint64_t> body_bytes;  // nothing if the request does not say
};

// The part of WebDAV that our backend speaks, over a DedupStore. Thread-safe.
//
// A request takes the memory that all users share only while the DedupStore works on it. While its
// body crosses the network, it counts against its own user's room alone, so a slow client delays
// nobody else.
class Dav {
 public:
  Dav(const ServerConfig& config, DedupStore& dedup_store, std::uint64_t memory_bytes);

  Admission admit(const Request& request) const;
  // Waits until `user` has room for a body of that size.
  std::unique_ptr<MemoryGate::Pass> wait_for_room(const std::string& user,
                                                  std::uint64_t body_bytes);
  // Of a request that was not refused. It may wait for memory. Failures become replies, which never
  // give their cause.
  Reply answer(const Request& request, const Admission& admission, const Body& body);

 private:
  struct Account {
    std::string name;
    Digest credentials;
  };

  std::optional<std::string> authenticate(std::string_view authorization) const;
  std::optional<Reply> find_refusal(const Request& request, Admission& admission) const;
  Reply dispatch(const Request& request, const Admission& admission, const Body& body);
  Reply get(const Admission& admission, std::string_view range_header);
  Reply propfind(const Admission& admission, std::string_view depth);

  DedupStore& store_;
  std::vector<Account> accounts_;
  const std::uint64_t max_body_bytes_;
  MemoryGate gate_;
  std::map<std::string, MemoryGate> rooms_;  // by user
};

}  // namespace strewfs::serve
