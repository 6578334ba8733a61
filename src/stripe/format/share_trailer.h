#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stripe/format/stripe.h"

// A share of a convergent stripe ends with the lengths of its cells, so that a share server can
// find them. Reads never use it.
namespace strewfs {

// The same for all shares of a stripe; empty unless it is convergent. It follows what ShareLayout
// describes.
std::string make_trailer(const Stripe& stripe);

// Fills in the end of an object of share_size(stripe) bytes.
void write_trailer(const Stripe& stripe, MutableByteView object);

// The lengths, without tags, of the cells that `object` starts with: all lie before its trailer.
// None if it has no well-formed trailer, or more than `most_cells`. Takes any bytes.
std::vector<std::uint32_t> find_cells(ByteView object, std::size_t most_cells);

}  // namespace strewfs
