#include "log/handover.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "log/runs.h"

namespace strewfs {

Handover::Handover(Replicas& replicas, const Membership& membership, Member* newcomer)
    : replicas_(replicas), quorum_(membership.quorum), heirs_(replicas.online()) {
  std::erase_if(heirs_, [&](const Member* member) {
    return member == newcomer || !membership.contains(member->id());
  });
  if (newcomer != nullptr) heirs_.push_back(newcomer);
}

void Handover::secure(const Commit& commit) {
  RunDigests digests(replicas_, commit);
  for (const ObjectName& name : commit.objects()) {
    if (secured_.contains(name)) continue;
    try {
      secure_object({name, digests.of(name)});
      secured_.insert(name);
    } catch (const Error& error) {
      // A lost checkpoint has its fallback, and a lost fallback is not needed.
      if (error.fault() != Fault::kCorrupt) throw;
      log::debug("{}", error.what());
    }
  }
}

void Handover::secure_object(const Replicas::Wanted& wanted) {
  std::set<std::uint64_t> providers;
  for (const Member* heir : heirs_) providers.insert(heir->provider());
  const std::size_t providers_needed =
      std::min({providers.size(), quorum_,
                static_cast<std::size_t>(replicas_.largest_parity().value_or(1)) + 1});
  providers.clear();
  std::size_t holders = 0;
  const auto is_enough_with = [&](const Member* holder) {
    providers.insert(holder->provider());
    return ++holders >= quorum_ && providers.size() >= providers_needed;
  };
  std::vector<Member*> lacking;
  for (Member* heir : heirs_) {
    try {
      replicas_.get({wanted.name, wanted.digest, {heir}});
      if (is_enough_with(heir)) return;
    } catch (const Error&) {
      lacking.push_back(heir);
    }
  }
  for (Member* taker : replicas_.copy(wanted.name, replicas_.get(wanted).sealed, lacking)) {
    std::erase(lacking, taker);
    if (is_enough_with(taker)) return;
  }
  std::vector<std::string> names;
  names.reserve(lacking.size());
  for (const Member* member : lacking) names.push_back(member->name());
  fail(Fault::kUnavailable,
       "no quorum: after this change the log must be whole on {}, and is on {} ({}); mend that and "
       "try again",
       count_of(quorum_, "backend"), holders,
       names.empty() ? "the others are offline" : join(names, " and ") + " cannot take a copy");
}

}  // namespace strewfs
