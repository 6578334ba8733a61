#pragma once

#include <vector>

#include "log/replicas.h"

namespace strewfs {

// A copy of a commit that was made with the volume key, but lacks the writer's signature.
struct ForgedCommit {
  ObjectName name;
  Member* holder = nullptr;
};

// Reads every copy of every commit on the online members. None on an unsigned volume. A copy that
// a crash tore is no forgery: it does not decrypt.
std::vector<ForgedCommit> find_forged_commits(Replicas& replicas);

}  // namespace strewfs
