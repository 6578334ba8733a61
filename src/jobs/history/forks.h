#pragma once

#include <string>

#include "jobs/metadata.h"
#include "jobs/progress.h"
#include "jobs/stripe_store.h"

namespace strewfs {

// Turns each fork into a snapshot, after which its log may be trimmed. Throws if a part of
// one has yet to arrive, once it has seen to the others.
void absorb_forks(MetadataWriter& metadata, StripeStore& stripes, const Progress& progress,
                  Duration grace);

// What the owner should hear of the snapshot that a fork became.
std::string describe_conflict(std::string_view snapshot_name);

}  // namespace strewfs
