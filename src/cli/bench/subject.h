#pragma once

#include <memory>

#include "coding/gf/engine_kind.h"
#include "coding/schemes/coding.h"
#include "crypto/random.h"

namespace strewfs::bench {

// One object of random bytes and its shares, kept by some coder. It is encoded when made.
class Subject {
 public:
  virtual ~Subject() = default;

  virtual void encode() = 0;
  // The whole object, from all shares.
  virtual void decode() = 0;
  // The same without r shares, which hold data where the code has such shares.
  virtual void decode_degraded() = 0;
  // One of those lost shares.
  virtual void rebuild() = 0;
};

// An object as one stripe of ours. Every operation makes its own RowCodec, as the store does.
class StripeSubject : public Subject {
 public:
  static constexpr int kCellReads = 32;
  // Plans and decodes kCellReads scattered cells, each on its own.
  virtual void read_cells() = 0;
};

enum class RandomSource : std::uint8_t { kAesStream, kKernel };
enum class PeerBackend : std::uint8_t { kJerasure, kIsal };

// Both first try each operation, and throw if one gives wrong bytes.
std::unique_ptr<StripeSubject> make_stripe_subject(const Coding& coding, EngineKind engine,
                                                   std::size_t object_bytes,
                                                   RandomSource source = RandomSource::kAesStream);
// liberasurecode; null if that backend is not installed. Not thread-safe, even across objects.
std::unique_ptr<Subject> make_peer_subject(PeerBackend backend, int data, int parity,
                                           std::size_t object_bytes);

// A generator seeded from the kernel.
inline std::unique_ptr<Random> make_fresh_random() {
  return make_stream_random(kernel_random().draw_key());
}

}  // namespace strewfs::bench
