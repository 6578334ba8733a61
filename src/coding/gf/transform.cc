#include "coding/gf/transform.h"

#include <cstring>

#include "base/error.h"
#include "coding/gf/engines.h"

namespace strewfs {
namespace {

constexpr bool kHasIsal = STREWFS_HAS_ISAL;

}  // namespace

bool is_built_in(EngineKind engine) {
  return kHasIsal || engine == EngineKind::kJerasure;
}

std::unique_ptr<Transform> make_transform(const Matrix& matrix, EngineKind engine) {
  if constexpr (kHasIsal) {
    if (engine == EngineKind::kIsal) return make_isal_transform(matrix);
  }
  return make_jerasure_transform(matrix);
}

// The engines' own XOR routines want aligned buffers. The choice of a clone is made at load time,
// which is too early for ThreadSanitizer.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
[[gnu::target_clones("avx2", "default")]]
#endif
void xor_into(ByteView from, MutableByteView to) {
  require(from.size() == to.size());
  using IoClass = std::uint8_t __attribute__((vector_size(32)));
  std::size_t done = 0;
#pragma GCC unroll 4
  for (; done + sizeof(IoClass) <= to.size(); done += sizeof(IoClass)) {
    IoClass sum{};
    IoClass term{};
    std::memcpy(&sum, &to[done], sizeof sum);
    std::memcpy(&term, &from[done], sizeof term);
    sum ^= term;
    std::memcpy(&to[done], &sum, sizeof sum);
  }
  for (; done < to.size(); ++done) to[done] ^= from[done];
}

}  // namespace strewfs
