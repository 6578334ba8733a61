#pragma once

#include <cstddef>

// Under `ulimit -v` or strict overcommit, buffers and thread stacks take all that there is. They
// can report a refusal; the small allocations that clean up after it, or answer `ls`, often cannot.
// So some untouched memory is held back, and let go piece by piece when `new` fails.
namespace strewfs {

// Takes back what has been let go, as far as it can. Call it before asking for much. Thread-safe.
void keep_spare_memory();

// Lets go of enough that a C library can allocate so much. False if there is not enough.
bool make_room_for(std::size_t size_bytes);

}  // namespace strewfs
