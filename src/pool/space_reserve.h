#pragma once

#include <string_view>

#include "backends/backend.h"
#include "crypto/random.h"
#include "pool/write_block.h"

// Each backend keeps a few objects that mean nothing. On a full backend they make way for the
// commits that `rm` and `gc` need in order to free anything. Stripes get none of that room: they
// stay away until a probe has put the space reserve back. Only gc may borrow it, to free partly
// dead stripes.
namespace strewfs {

constexpr std::string_view kReserveFolder = "ballast";
constexpr std::size_t kReservePieceBytes = 512 * kKiB;

bool is_reserve_piece(const ObjectName& name);
// Puts one piece. `seed` gives the name and the bytes.
void put_reserve_piece(Backend& backend, const Key& seed, Call& call);

// Gives up one piece after another while the backend refuses the object. Not every server says that
// it is full when it is, so any refusal will do.
void put_even_if_full(Backend& backend, const ObjectName& name, ByteView bytes, Call& call);

// The same for a share with which gc makes room. Throws unless a commit still fits afterwards.
void put_into_reserve(Backend& backend, const ObjectName& name, ByteView bytes, const Key& seed,
                      Call& call);

// Returns if the backend holds its space reserve, and has taken an object of the trial's size
// besides.
void probe_writes(Backend& backend, const WriteBlock::Trial& trial, const Key& seed, Call& call);

}  // namespace strewfs
