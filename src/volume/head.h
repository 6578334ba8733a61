#pragma once

#include <optional>
#include <vector>

#include "volume/commit.h"
#include "volume/replicas.h"

namespace strewfs {

// The newest commit, and the listing of the log in which it was found.
struct Head {
  Commit commit;
  Listing log;
  bool has_quorum = false;  // a quorum holds it, so no later writer will drop it
};

// A commit's object, and the commit with its own records added to its runs.
struct SealedCommit {
  Commit commit;
  SealedObject object;
};
SealedCommit seal_commit(const Replicas& replicas, Commit commit, std::string records);

// Nothing if `sources` all answered and none has an authentic copy.
std::optional<Commit> fetch_commit(Replicas& replicas, CommitId id,
                                   const std::vector<Member*>& sources);

// The highest authentic commit that any member shows; it is never put to a vote. Listings can be
// stale, so `hint` and the successors of what is listed are asked for by name.
Head find_head(Replicas& replicas, CommitId hint = {});

// The tips of other histories that were acknowledged, and that changed something. They arise where
// backends cannot keep a second writer out, such as sync folders.
std::vector<Commit> find_rivals(Replicas& replicas, const Commit& head, const Listing& log);

}  // namespace strewfs
