#pragma once

#include "backends/backend.h"

// Each backend keeps a small object that means nothing. On a full backend it makes way for the
// commits that `rm` and `gc` need in order to free anything.
namespace strewfs {

class Replicas;

// Gives up the ballast if the backend has no room otherwise.
void put_even_if_full(Backend& backend, const ObjectName& name, ByteView bytes, Call& call);

// Gives ballast to the online members that have none and are not full.
void restore_ballast(Replicas& replicas);

}  // namespace strewfs
