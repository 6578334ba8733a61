#include "daemon/retention_watch.h"

#include <algorithm>

#include "base/log.h"
#include "pool/request_group.h"

namespace strewfs {
namespace {

// Monitoring asks for a report every few seconds, and a bucket's settings seldom change.
constexpr Duration kRetentionLifetime = std::chrono::minutes(10);
constexpr Duration kPauseAfterFailedLook = std::chrono::minutes(1);

// Nothing after a failure, which is no reason to take the backend offline.
std::optional<Retention> ask_for_retention(Backend& backend, Call& call) {
  try {
    return backend.versions() == nullptr ? Retention::kNone : backend.versions()->retention(call);
  } catch (const Error& error) {
    log::debug("cannot tell whether versions are kept: {}", error.what());
    return std::nullopt;
  }
}

}  // namespace

void RetentionWatch::look(const Members& members, Clock& clock, Instant deadline) {
  RequestGroup requests(clock);
  const Instant now = clock.now();
  for (const auto& member : members) {
    if (!member->online()) continue;
    Lock lock(findings_->mutex);
    Finding& finding = findings_->by_member[member.get()];
    if (now < finding.due) continue;
    finding = {.due = now + kPauseAfterFailedLook};
    lock.unlock();
    requests.start(*member,
                   [findings = findings_, key = member.get(), now](Backend& backend, Call& call) {
                     const std::optional<Retention> retention = ask_for_retention(backend, call);
                     if (!retention) return;
                     const Lock held(findings->mutex);
                     findings->by_member[key] = {*retention, now + kRetentionLifetime};
                   });
  }
  while (requests.next(deadline)) {
  }
}

// Each backend that keeps no versions is taken for one more loss, of both data and key.
void RetentionWatch::add_to(Status& status, const Members& members, int spare_key_shares) const {
  int kept = 0;
  int exposed = 0;
  const Lock lock(findings_->mutex);
  for (BackendStatus& backend : status.backends) {
    if (!backend.report.online) continue;
    for (const auto& member : members) {
      const auto found = findings_->by_member.find(member.get());
      // A member that is being replaced may have its successor's name, and goes by another here.
      const bool is_it = member->name() == backend.name && !member->health().is_leaving();
      if (is_it && found != findings_->by_member.end()) backend.retention = found->second.retention;
    }
    ++(backend.retention == Retention::kKept ? kept : exposed);
  }
  status.outlasts_ransomware =
      kept > 0 && exposed <= std::min(status.spare_backends, spare_key_shares);
}

}  // namespace strewfs
