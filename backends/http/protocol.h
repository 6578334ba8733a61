#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/http/message.h"
#include "backends/listing_allowance.h"

namespace strewfs::http {

struct Page {
  std::vector<ObjectInfo> objects;
  std::uint64_t entry_count = 0;  // as a ListingAllowance counts them
  std::string next_token;         // empty on the last page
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
};

// Adds what all protocols share: retries, paging, and the checks on what a read brought.
std::shared_ptr<Backend> make_backend(std::unique_ptr<Protocol> protocol,
                                      const ListingLimits& limits, Clock& clock);

}  // namespace strewfs::http
