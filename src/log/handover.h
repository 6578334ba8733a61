#pragma once

#include <set>
#include <vector>

#include "log/replicas.h"

namespace strewfs {

// Readies the log for other members or a higher quorum: a run that a quorum of the old held may be
// on too few of the new. Copies are read, since a torn one is listed like a whole one.
class Handover {
 public:
  // `newcomer` counts though it is not online yet.
  Handover(Replicas& replicas, const Membership& membership, Member* newcomer = nullptr);

  // Returns once a quorum of the new membership holds each of the commit's objects, or throws
  // kUnavailable. Skips those that an earlier call has seen to, and those that are lost everywhere.
  void secure(const Commit& commit);

 private:
  void secure_object(const Replicas::Wanted& wanted);

  Replicas& replicas_;
  const std::size_t quorum_;
  std::vector<Member*> heirs_;
  std::set<ObjectName> secured_;
};

}  // namespace strewfs
