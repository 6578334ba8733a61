#include "stripe/write/prober.h"

#include <algorithm>
#include <vector>

#include "pool/backend_health.h"
#include "pool/call_queue.h"

namespace strewfs {
namespace {

constexpr Duration kProbeCheckInterval = std::chrono::milliseconds(5);

}  // namespace

Prober::Precedence::Precedence(Prober& prober) : prober_(prober) {
  ++prober_.precedences_;
}

Prober::Precedence::~Precedence() {
  --prober_.precedences_;
  for (const auto& member : prober_.members_) member->health().writes().note_room_made();
}

void Prober::probe_if_due(Member& member, std::uint64_t share_bytes) const {
  if (precedences_ > 0 && member.health().writes().cause() == WriteBlock::Cause::kFull) return;
  member.probe_if_due(share_bytes);
}

PlacementPlan Prober::probe_until_clear(const StripeSpec& spec, std::uint64_t share_bytes) const {
  std::vector<const Member*> settled;
  for (bool is_probing = true;;) {
    PlacementPlan plan(members_, spec);
    if ((!plan.obstacle && !plan.lacks_full_members) || !is_probing || closing_) return plan;
    is_probing = false;
    for (const auto& member : members_) {
      // Once for each, or a long gc would keep giving reason for another.
      if (std::ranges::count(settled, member.get()) > 0) continue;
      WriteBlock& writes = member->health().writes();
      const bool was_probing = writes.is_probing();
      if (plan.obstacle) writes.note_in_the_way();
      probe_if_due(*member, share_bytes);
      if (!was_probing) settled.push_back(member.get());
    }
    for (const auto& member : members_) {
      member->calls().expire_silent();
      is_probing |= member->health().writes().is_probing();
    }
    is_probing |= settled.size() < members_.size();
    if (is_probing) clock_.sleep_for(kProbeCheckInterval);
  }
}

}  // namespace strewfs
