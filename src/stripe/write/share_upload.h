#pragma once

#include <atomic>
#include <vector>

#include "base/buffer.h"
#include "pool/request_group.h"
#include "stripe/store_options.h"
#include "stripe/write/placer.h"

namespace strewfs {

// Shares up to this size are on somebody's fsync path, and pass the bulk uploads.
constexpr std::uint64_t kSmallShareBytes = 128 * kKiB;

void start_put(RequestGroup& requests, Member& member, ObjectName name, Buffer bytes);
// For a stripe that no commit names. Does not wait; what stays is an orphan, for gc to sweep.
// In IoClass::kUpload the removal does not count as making room on a full backend.
void start_removing_shares(const StoreOptions& options, const Stripe& stripe, IoClass io_class);

// One try at putting one encoding of a stripe on its members. Used by one thread.
class ShareUpload {
 public:
  // All that is passed by reference must outlive this.
  ShareUpload(const StoreOptions& options, const StripeSpec& spec, const Stripe& stripe,
              Placement placement, Reserve reserve);

  // Whether every share is stored. Adds the members that failed to `refusals`.
  bool run(std::vector<Buffer> shares, Refusals& refusals, const std::atomic<bool>& closing);

 private:
  void start(RequestGroup& requests, int share, Buffer bytes);
  bool is_stuck(const Member& member) const;
  bool give_up_stragglers(Refusals& refusals);
  bool has_spares_for_unanswered(Refusals refusals) const;
  bool outrun_slow(const Refusals& refusals);

  const StoreOptions& options_;
  Clock& clock_;
  const StripeSpec& spec_;
  const Stripe& stripe_;
  Placement placement_;
  const Reserve reserve_;
  std::vector<Member*> unanswered_;
  std::vector<Member*> known_slow_;  // chosen all the same, so they are waited for
  Instant started_;
  std::optional<Duration> others_took_;
};

}  // namespace strewfs
