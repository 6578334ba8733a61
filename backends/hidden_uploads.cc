#include "backends/hidden_uploads.h"

#include <algorithm>

namespace strewfs {
namespace {

// The rest of the timeout is for a line that slows down, or that other backends begin to share.
constexpr int kTimeoutParts = 8;
// A machine that has been idle for this long may be on another line.
constexpr Duration kMeasureLifetime = std::chrono::minutes(1);

}  // namespace

void HiddenUploads::run(std::uint64_t size_bytes, Call& call, const std::function<void()>& write) {
  if (size_bytes <= kLargeCallBytes) return write();
  if (clock_.now() - last_measured_.load() > kMeasureLifetime) gate_.set_capacity(0);
  const CallGate::Pass pass(gate_, size_bytes, call);
  const Instant start = clock_.now();
  write();
  call.note_progress();
  last_measured_ = clock_.now();
  const std::chrono::duration<double> took = std::max(clock_.now() - start, Duration(1000));
  gate_.set_capacity(static_cast<std::uint64_t>(static_cast<double>(pass.load()) *
                                                (timeout_ / kTimeoutParts / took)));
}

}  // namespace strewfs
