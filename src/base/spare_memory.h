#pragma once

// Under `ulimit -v` or strict overcommit, buffers and thread stacks take all that there is. They
// can report a refusal; the small allocations that clean up after it, or answer `ls`, often cannot.
// So some untouched memory is held back, and let go piece by piece once something is refused.
namespace strewfs {

// Call it before asking for much. Takes back what has been let go, and returns false if there is no
// room for that: then nothing large may be allocated. Thread-safe, like the next.
[[nodiscard]] bool keep_spare_memory();

// Call it after a refusal. Lets go of enough that a few MiB are free, for the C libraries, which do
// not allocate through `new`. False if there is not enough.
bool use_spare_memory();

}  // namespace strewfs
