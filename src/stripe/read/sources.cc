#include "stripe/read/sources.h"

#include <algorithm>

#include "pool/backend_health.h"
#include "pool/call_queue.h"

namespace strewfs {
namespace {

using namespace std::chrono_literals;

// Longer than a busy machine keeps a local read waiting.
constexpr Duration kNearHedgeDelay = 500ms;
// From here on a link is what limits a bulk read, and decoding parity is cheap beside it.
constexpr Duration kLinkLatency = 2ms;

// How long a read takes that leaves out the slowest shares it can do without.
Duration find_pace(const std::vector<Source>& sources, int shares_to_read) {
  std::vector<Duration> latencies;
  for (const Source& source : sources) {
    if (source.rank == Rank::kPrompt) latencies.push_back(source.latency);
  }
  if (latencies.empty()) return {};
  std::ranges::sort(latencies);
  return latencies[std::min<std::size_t>(shares_to_read, latencies.size()) - 1];
}

bool is_slow(const Source& source, Duration pace) {
  if (source.latency <= (2 * pace) + kNearLatency) return false;
  return source.member->health().latency().settled || source.latency > kNearHedgeDelay;
}

}  // namespace

std::vector<Source> rank_sources(const StoreOptions& options, const Stripe& stripe,
                                 IoClass io_class) {
  std::vector<Source> sources(stripe.shares.size());
  for (int share = 0; share < std::ssize(sources); ++share) {
    Source& source = sources[share];
    source = {share, find_member(options.members, stripe.shares[share].member)};
    if (source.member == nullptr) continue;
    source.rank = source.member->online() ? Rank::kPrompt : Rank::kOffline;
    source.latency = source.member->health().latency().typical;
    // Nobody waits for read-ahead yet, so it does not tie up threads on a dead backend.
    if (source.rank == Rank::kOffline && io_class == IoClass::kReadAhead)
      source.rank = Rank::kNever;
  }

  const Duration pace = find_pace(sources, stripe.coding.shares_to_read());
  const Duration least_hedge_delay = pace < kNearLatency ? kNearHedgeDelay : Duration::zero();
  std::array<std::size_t, kMaxShares> backlog{};
  for (Source& source : sources) {
    source.hedge_delay = std::max(std::max(pace, source.latency) * 7 / 4, least_hedge_delay);
    if (source.rank != Rank::kPrompt) continue;
    if (is_slow(source, pace)) source.rank = Rank::kSlow;
    if (io_class == IoClass::kReadAhead && pace >= kLinkLatency) {
      backlog[source.share] = source.member->calls().backlog(io_class);
    }
  }
  // Among equals the first shares win: they take the least decoding.
  std::ranges::sort(sources, {}, [&](const Source& source) {
    const Duration lag = source.rank == Rank::kSlow ? source.latency : Duration::zero();
    return std::tuple(source.rank, lag, backlog[source.share], source.share);
  });
  return sources;
}

}  // namespace strewfs
