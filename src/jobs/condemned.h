#pragma once

#include <cstdint>
#include <vector>

#include "meta/catalog_store.h"
#include "pool/runtime.h"

// The first step of deletion: a record that names objects which nothing will refer to again.
namespace strewfs {

struct CondemnedObject {
  MemberId member{};
  ObjectName name;
  std::uint64_t size_bytes = 0;

  bool operator==(const CondemnedObject&) const = default;
  static void fields(auto& self, auto& wire) { wire(self.member, self.name, self.size_bytes); }
};

// The value of a Table::kCondemned record, whose key is the seconds of `time` and a random number.
struct Condemned {
  Timestamp time;
  std::vector<CondemnedObject> objects;

  static void fields(auto& self, auto& wire) { wire(self.time, self.objects); }
};

// The stored shares of a stripe.
std::vector<CondemnedObject> objects_of(const Stripe& stripe);
std::uint64_t bytes_of(const std::vector<CondemnedObject>& objects);

void condemn(const JobTransaction& job, const Runtime& runtime,
             std::vector<CondemnedObject> objects);
// Unlists a stripe and its chunks for good. No extent may lie in it, and no snapshot may hold it.
void condemn_stripe(const JobTransaction& job, const Runtime& runtime, StripeNumber number);
// Gives a listed stripe a new record for the same bytes, and condemns the shares that only the old
// one names.
void replace_stripe(const JobTransaction& job, const Runtime& runtime, StripeNumber number,
                    const StripeRecord& record);

}  // namespace strewfs
