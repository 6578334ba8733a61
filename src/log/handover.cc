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
  std::size_t holders = 0;
  std::vector<Member*> lacking;
  for (Member* heir : heirs_) {
    try {
      replicas_.get({wanted.name, wanted.digest, {heir}});
      if (++holders >= quorum_) return;
    } catch (const Error&) {
      lacking.push_back(heir);
    }
  }
  for (Member* taker : replicas_.copy(wanted.name, replicas_.get(wanted).sealed, lacking)) {
    std::erase(lacking, taker);
    ++holders;
  }
  if (holders >= quorum_) return;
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
