// What changes a running volume's members and policies, and keeps the states that lost to its
// history.

#include "base/text.h"
#include "daemon/daemon.h"
#include "daemon/recorded_policies.h"
#include "jobs/members/binding.h"
#include "jobs/members/retirements.h"

namespace strewfs {

Binding Daemon::wanted_policies(const Config& edited, bool allow_weaker) {
  if (!edited.policies_given) return {.policies = replica_.policies()};
  const std::size_t member_count = replica_.head().membership.staying().size();
  if (edited.backends.size() > member_count) {
    fail(Fault::kUsage, "{} lists {}, and the volume has {}; run `strewfs backend add` first",
         edited.path, count_of(edited.backends.size(), "backend"), member_count);
  }
  check_key_survives(replica_.policies(), edited.policies, open_.volume.generation());
  check_backends_are_known(edited.policies, members());
  return bind_policies(configured_policies(edited, replica_.head().membership), replica_.policies(),
                       edited, replica_.head().membership, allow_weaker);
}

bool Daemon::has_policies_of(const Config& edited) {
  return are_in_force(edited, replica_.policies(), replica_.head().membership);
}

void Daemon::adopt_policies(const PolicySet& policies) {
  publisher().adopt_policies(policies);
}

BackendChangeReport Daemon::change_backend(const BackendChange& change, const Config& edited,
                                           const Progress& progress) {
  require_enough_backends(edited);
  const Household household{
      .members = open_.members,
      .config = edited,
      .make_member =
          [&](const BackendConfig& backend) {
            return make_member(backend, config(), environment_);
          },
      .check_policies =
          [&](const PolicySet& wanted) {
            check_key_survives(replica_.policies(), wanted, open_.volume.generation());
            check_backends_are_known(wanted, members());
          },
      .adopt_policies = [&](const PolicySet& policies) { publisher().adopt_policies(policies); }};
  BackendChangeReport report;
  if (change.dry_run) {
    inspect(progress, [&](const Site& site) { report = forecast_change(site, household, change); });
  } else {
    maintain(progress, [&](const Worksite& site) {
      report = make_change(site, household, change);
      keep_retirements(config(), list_retirements(site.head().membership, site.vfs.lock().catalog));
    });
  }
  return report;
}

void Daemon::keep_other_states() {
  if (!publisher().are_other_states_due()) return;
  jobs_.run_in_background([&](const Progress& progress) {
    publisher().keep_other_states(publisher().equip(make_site(progress), fetcher_));
  });
}

}  // namespace strewfs
