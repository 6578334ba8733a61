#pragma once

#include "pool/space_reserve.h"

namespace strewfs {

class Replicas;

// The pieces of the space reserve that make room for the commits that would delete so many files.
std::size_t reserve_pieces_for(std::uint64_t inode_count);

// Brings the space reserve of the online members to that many pieces, where they take writes and
// have room to spare. Up to twice as many may stay.
void restore_reserve(Replicas& replicas, std::size_t pieces = 1);

}  // namespace strewfs
