#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "catalog/record.h"
#include "config/policy.h"
#include "crypto/key.h"
#include "store/stripe.h"

namespace strewfs {

struct StripeRow {
  Stripe stripe;
  std::string policy;  // the name that it was written under
  Coding wanted;       // what that policy asked for

  static void fields(auto& self, auto& wire) { wire(self.stripe, self.policy, self.wanted); }
};

// The volume's tables, in an encrypted SQLite file that is only a cache of the log. It remembers
// what changed, for the next commit. Not thread-safe.
//
// Once the file has failed (a full or damaged disk), every later call throws, so half an operation
// is never committed.
class Catalog {
 public:
  // Takes over the file at `path` if it was closed cleanly under this key and is whole, and else
  // starts empty. With an empty `path` it lives in a nameless temporary file.
  Catalog(const std::string& path, const Key& key, std::uint64_t memory_bytes);
  ~Catalog();

  // What `close` was given for the file that was taken over; empty if it started empty.
  const std::string& position() const;
  // Makes the file good for the next start, as the state at `position`. The last call.
  void close(const std::string& position);

  // Takes in what is committed already. Fastest in key order.
  void load(const Record& record);
  void clear();

  // Changes a record of any table, as a change to be committed.
  void apply(const Record& record);
  std::optional<std::string> get(std::string_view key);
  bool has_changes() const;
  Changes take_changes();

  std::optional<std::string> setting(std::string_view name);
  void put_setting(std::string_view name, std::string_view value);

  std::optional<StripeRow> stripe(StripeNumber number);
  void put_stripe(StripeNumber number, const StripeRow& row);
};

}  // namespace strewfs
