#include "jobs/members/key_change.h"

#include <algorithm>

#include "base/text.h"

namespace strewfs {

Reshare plan_reshare(const Site& site, const Config& edited) {
  require_enough_backends(edited);
  const int member_count = static_cast<int>(site.head().membership.members.size());
  const int parity = std::max(site.policies.largest_parity(),
                              edited.policies_given ? edited.policies.largest_parity() : 0);
  const int most = member_count - parity - 1;
  const int secrecy = edited.key.secrecy_given ? edited.key.secrecy : std::max(most, 0);
  if (secrecy > most) {
    fail(Fault::kUsage,
         "a key of secrecy {} that survives parity {} needs {}, and the volume has {}; run "
         "`strewfs backend add` first, or lower one of them",
         secrecy, parity, count_of(secrecy + parity + 1, "backend"), member_count);
  }
  check_key_protection(secrecy, site.volume.generation().has_passphrase);
  return {.secrecy = secrecy, .needs_everyone = true};
}

Reshare plan_passphrase(const Site& site, const std::optional<StretchedPassphrase>& passphrase) {
  const int secrecy = std::min(static_cast<int>(site.volume.generation().secrecy),
                               static_cast<int>(site.head().membership.members.size()) - 1);
  check_key_protection(secrecy, passphrase.has_value());
  return {.secrecy = secrecy,
          .wrapped = wrap_volume_key(site.volume.keys(), passphrase, site.store.runtime.random),
          .needs_everyone = true};
}

}  // namespace strewfs
