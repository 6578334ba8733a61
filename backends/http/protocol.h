#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/http/message.h"
#include "backends/listing_allowance.h"
#include "backends/versions.h"

namespace strewfs::http {

struct Page {
  std::vector<ObjectInfo> objects;
  std::uint64_t entry_count = 0;  // as a ListingAllowance counts them
  std::string next_token;         // empty on the last page
};

struct VersionPage {
  std::vector<ObjectVersion> versions;  // as the server orders them, with its own times
  std::uint64_t entry_count = 0;
  Query next;  // asks for the next page; empty on the last
  // The server's clock as it answered, in seconds since 1970.
  std::optional<std::int64_t> server_time;
};

// What a server that keeps versions does besides. It throws as Protocol does.
class VersionProtocol {
 public:
  virtual ~VersionProtocol() = default;

  // `position` is empty for the first page.
  virtual VersionPage list_versions(const std::string& prefix, const Query& position,
                                    Call& call) = 0;
  virtual bool lists_newest_first() const = 0;
  // The query parameter that makes a GET one of a version.
  virtual const char* version_parameter() const = 0;
  virtual Retention retention(Call& call) = 0;
};

// How one kind of server does each step of a Backend, in a single attempt. Names are already
// checked. Throws as Backend does, and PassingError where another attempt may succeed.
class Protocol {
 public:
  virtual ~Protocol() = default;

  virtual void put(const ObjectName& name, ByteView bytes, Call& call) = 0;
  // Addresses `request` to the object and sends it. Returns a success or a 416.
  virtual Response get(const ObjectName& name, Request request, Call& call) = 0;
  // `token` is empty for the first page.
  virtual Page list(const std::string& folder, const std::string& token, Call& call) = 0;
  virtual void remove(const ObjectName& name, Call& call) = 0;
  virtual void create(Call& call) = 0;
  virtual std::optional<Space> space(Call& /*call*/) { return std::nullopt; }
  // Reads the files that its credentials came from again, and sends no request. True if they have
  // changed. Does not throw.
  virtual bool renew_credentials() { return false; }
  virtual VersionProtocol* versions() { return nullptr; }
};

// Adds what all protocols share: retries, paging, and the checks on what a read brought.
std::shared_ptr<Backend> make_backend(std::unique_ptr<Protocol> protocol,
                                      const ListingLimits& limits, Clock& clock);

}  // namespace strewfs::http
