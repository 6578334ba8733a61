#include "jobs/condemned.h"

#include <algorithm>

#include "base/error.h"
#include "base/wire.h"

namespace strewfs {
namespace {

StripeRecord listed_record(const CatalogView& catalog, StripeNumber number) {
  std::optional<StripeRecord> record = catalog.stripe(number);
  require(record.has_value());
  return std::move(*record);
}

}  // namespace

std::vector<CondemnedObject> objects_of(const Stripe& stripe) {
  const std::uint64_t size_bytes = share_size(stripe);
  std::vector<CondemnedObject> objects;
  for (int share = 0; share < std::ssize(stripe.shares); ++share) {
    const MemberId member = stripe.shares[share].member;
    if (member != MemberId::kNone)
      objects.push_back({member, share_name(stripe, share), size_bytes});
  }
  return objects;
}

std::uint64_t bytes_of(const std::vector<CondemnedObject>& objects) {
  std::uint64_t sum = 0;
  for (const CondemnedObject& object : objects) sum += object.size_bytes;
  return sum;
}

void condemn(const JobTransaction& job, const Runtime& runtime,
             std::vector<CondemnedObject> objects) {
  if (objects.empty()) return;
  const Timestamp now = runtime.clock.calendar();
  job->apply({make_key(Table::kCondemned, static_cast<std::uint64_t>(now.seconds),
                       runtime.random.draw<std::uint64_t>()),
              to_wire(Condemned{now, std::move(objects)})});
}

void condemn_stripe(const JobTransaction& job, const Runtime& runtime, StripeNumber number) {
  require(!job->is_stripe_in_use(number));
  condemn(job, runtime, objects_of(listed_record(*job, number).stripe));
  job->erase_stripe(number);
}

void replace_stripe(const JobTransaction& job, const Runtime& runtime, StripeNumber number,
                    const StripeRecord& record) {
  const StripeRecord old = listed_record(*job, number);
  std::vector<CondemnedObject> outdated = objects_of(old.stripe);
  for (const CondemnedObject& kept : objects_of(record.stripe)) std::erase(outdated, kept);
  condemn(job, runtime, std::move(outdated));
  // Chunks are shared only among the writes of one policy and coding.
  if (old.policy != record.policy || old.wanted != record.wanted) job->erase_chunks_in(number);
  job->put_stripe(number, record);
}

}  // namespace strewfs
