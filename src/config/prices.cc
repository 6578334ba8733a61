#include "config/prices.h"

#include <algorithm>

namespace strewfs {
namespace {

constexpr double kTerabyte = 1e12;
constexpr double kDaysInMonth = 365.25 / 12;
constexpr double kTagBytes = 16;
// Every backend holds the catalog: an extent for each chunk written, an entry for each one stored.
constexpr double kExtentBytes = 32;
constexpr double kIndexBytes = 56;
// A reader that goes in order asks each share for about this much at a time.
constexpr double kBytesPerGet = kMiB;

}  // namespace

Bill estimate_bill(const Policy& policy, const std::vector<Prices>& backends,
                   const Workload& workload) {
  const Coding& coding = policy.coding;
  const double kept = policy.dedup() ? 1 / workload.dedup_ratio : 1;
  const double tagged = 1 + kTagBytes / coding.cell_size;
  const double share_bytes = workload.stored_bytes * kept * coding.overhead() * tagged;
  const double chunks = policy.dedup() ? workload.stored_bytes / policy.chunk_size : 0;
  const double catalog_bytes = chunks * (kExtentBytes + kIndexBytes * kept);
  const double puts = workload.written_bytes * kept / static_cast<double>(policy.stripe_size) *
                      coding.share_count();
  const double read_bytes = workload.read_bytes * coding.shares_to_read() / coding.data * tagged;

  Bill bill;
  const double part = 1.0 / static_cast<double>(backends.size());
  for (const Prices& prices : backends) {
    const double stored_bytes = share_bytes * part + catalog_bytes;
    bill.stored_bytes += stored_bytes;
    // While the volume keeps its size, all that is written is deleted again in its turn.
    const double recent_bytes = workload.written_bytes * prices.minimum_days.value_or(0) /
                                kDaysInMonth * kept * coding.overhead() * tagged * part;
    bill.storage += std::max(stored_bytes, recent_bytes) / kTerabyte * prices.storage;
    bill.requests += (puts * prices.puts + read_bytes / kBytesPerGet * prices.gets) * part / 1000;
    bill.egress += read_bytes * part / kTerabyte * prices.egress;
    if (traits_of(coding.scheme).convergent) bill.servers += prices.server;
  }
  return bill;
}

std::vector<Policy> under_each_scheme(const Policy& policy, int backend_count) {
  std::vector<Policy> policies;
  for (const SchemeTraits& traits : all_schemes()) {
    if (traits.kind == policy.coding.scheme) {
      policies.push_back(policy);
      continue;
    }
    Policy other{.coding = policy.coding, .stripe_size = policy.stripe_size};
    if (traits.convergent)
      other.chunk_size = policy.dedup() ? policy.chunk_size : kDefaultChunkSize;
    Coding& coding = other.coding;
    coding.scheme = traits.kind;
    coding.cipher = traits.default_cipher;
    const bool adds_shares = traits.secrecy_rule == SecrecyRule::kExtraShares;
    coding.data = backend_count - coding.parity - (adds_shares ? 1 : 0);
    coding.secrecy = adds_shares ? 1 : coding.data - 1;
    if (traits.secrecy_rule == SecrecyRule::kNone) coding.secrecy = 0;
    if (!find_flaw(coding)) policies.push_back(other);
  }
  return policies;
}

}  // namespace strewfs
