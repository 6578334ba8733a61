#pragma once

#include "log/log_writer.h"
#include "volume/volume.h"

// How a volume of format 1 becomes one of format 2. Both formats are read, in any mixture, so the
// volume is whole after each step, and the next writer sees from the backends what is left to do.
//
//   1. The writer claims the lease. Release 1 can read that claim, so one that is running is
//   fenced.
//   2. The key is split anew, into markers of format 2 on a quorum. Release 1 writes nothing once
//   it
//      has seen one, and every quorum that it could gather has one. As ever, the old markers go
//      only if every member has its new one: with one away, the key would have a share less to
//      spare.
//   3. The writer commits. Release 1 can decrypt that commit but not parse it, so it stops there,
//      and never takes the commit for torn and an older one for the head.
//   4. The log's upkeep merges the large runs that have no index (see runs_to_merge).
//
// No stripe changes and no record is converted, so snapshots and spools hold as they are.
namespace strewfs {

// Step 2, for a LogWriter to take before it goes on from a commit of format 1. With `keeps_old`,
// the old markers stay in any case. Throws kUnavailable unless a quorum then has new ones.
void migrate_markers(Volume& volume, const LogWriter& log, bool keeps_old = false);

}  // namespace strewfs
