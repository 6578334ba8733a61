#pragma once

#include <atomic>

#include "stripe/write/placement.h"

namespace strewfs {

// Starts the probes of members that are full or refuse writes, for the stripes that they hold up.
// Each member's WriteBlock says when a probe is due. Thread-safe.
class Prober {
 public:
  // While one lives, full backends get no probe, so that other stripes leave alone the room that
  // its holder frees.
  class Precedence {
   public:
    explicit Precedence(Prober& prober);
    Precedence(const Precedence&) = delete;
    Precedence& operator=(const Precedence&) = delete;
    ~Precedence();

   private:
    Prober& prober_;
  };

  // All three must outlive this. No probe is waited for once `closing` is set.
  Prober(const Members& members, Clock& clock, const std::atomic<bool>& closing)
      : members_(members), clock_(clock), closing_(closing) {}

  // Does not wait for the probe.
  void probe_if_due(Member& member, std::uint64_t share_bytes) const;
  // Returns once no block hinders or narrows the stripe, or no probe is due or running.
  PlacementPlan probe_until_clear(const StripeSpec& spec, std::uint64_t share_bytes) const;

 private:
  const Members& members_;
  Clock& clock_;
  const std::atomic<bool>& closing_;
  std::atomic<int> precedences_ = 0;
};

}  // namespace strewfs
