#pragma once

#include <vector>

#include "volume/log_writer.h"

// What keeps the log short and on every member. Of the functions that take the writer, only one
// may run at a time.
namespace strewfs {

// Copies the commit's objects to the online members that lack them. Throws unless a quorum then
// holds the commit. Its runs had a quorum before it was sent; Handover keeps that so.
void replicate(Replicas& replicas, const Commit& commit);

// The neighbouring runs that are worth merging now; none, mostly.
std::vector<Run> runs_to_merge(const std::vector<Run>& runs);

// Merges `sources` into one run, reads it back, and commits it in their place. Starting from the
// first run makes a checkpoint. It is made from the log, so a damaged local catalog cannot spread.
void merge(LogWriter& writer, Replicas& replicas, const std::vector<Run>& sources);

// Removes commits and runs that the head does not need. Returns the other histories that it met;
// while there is one, or a member is away, it leaves what might belong to one.
std::vector<Commit> trim(LogWriter& writer, Replicas& replicas);

}  // namespace strewfs
