#include "pool/backend_health.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "pool/rooms.h"

namespace strewfs {
namespace {

constexpr std::uint64_t kSmallRequestBytes = 128 * kKiB;
// The kernel's largest write, with its tags. A backend that lacks room for it counts as full.
constexpr std::uint64_t kLargestWriteBytes = kMiB + (64 * kKiB);

}  // namespace

Latency BackendHealth::latency() const {
  const Lock lock(mutex_);
  return {tally_.latency, samples_taken_ >= kSampleCount / 2};
}

MemberReport BackendHealth::report() const {
  const Lock lock(mutex_);
  MemberReport report = tally_;
  report.online = online();
  report.space = space_.space();
  const WriteBlock::View block = writes_.view();
  report.setbacks += block.times_lifted;
  if (!report.online) return report;

  report.full = block.cause == WriteBlock::Cause::kFull;
  report.refuses_writes = block.cause == WriteBlock::Cause::kRefusal;
  if (block.cause != WriteBlock::Cause::kNone) {
    report.problem = block.problem;
  } else if (const std::optional<Space>& space = report.space;
             space &&
             space->free_bytes < headroom_of(*space) + promised_bytes_ +
                                     std::min(kLargestWriteBytes, space->total_bytes / 8)) {
    report.full = true;
    report.problem = fmt::format("it has {} left, which is kept for commits and pending data",
                                 format_size(space->free_bytes));
  }
  return report;
}

void BackendHealth::set_online(MemberId id) {
  Lock lock(mutex_);
  const bool returned = !online_ && id_ != MemberId::kNone;
  if (returned) writes_.note_reason_to_hope();
  id_ = id;
  online_ = true;
  is_outsider_ = false;
  tally_.problem.clear();
  lock.unlock();
  if (returned) log::info("backend {} is online again", name_);
}

void BackendHealth::set_offline(const std::string& problem) {
  Lock lock(mutex_);
  const bool left = online_.exchange(false);
  tally_.problem = problem;
  lock.unlock();
  if (left) log::warning("backend {} is offline: {}", name_, problem);
}

void BackendHealth::set_outsider(const std::string& problem) {
  is_outsider_ = true;
  set_offline(problem);
}

std::shared_ptr<Witness> BackendHealth::witness() const {
  const Lock lock(mutex_);
  return witness_;
}

void BackendHealth::set_witness(std::shared_ptr<Witness> witness) {
  const Lock lock(mutex_);
  witness_ = std::move(witness);
}

void BackendHealth::set_promised(std::uint64_t share_bytes) {
  const Lock lock(mutex_);
  promised_bytes_ = share_bytes;
}

void BackendHealth::limit_promised(std::uint64_t share_bytes) {
  const Lock lock(mutex_);
  promised_bytes_ = std::min(promised_bytes_, share_bytes);
}

void BackendHealth::note_lost_put(const std::string& problem, std::uint64_t size_bytes) {
  if (writes_.cause() == WriteBlock::Cause::kRefusal) {
    writes_.note_refused(WriteBlock::Cause::kRefusal, problem, size_bytes);
    return;
  }
  if (online()) writes_.note_lost(problem, size_bytes);
  set_offline(problem);
}

void BackendHealth::count_get(const ObjectName& name, std::uint64_t size_bytes, Duration took) {
  const Lock lock(mutex_);
  ++tally_.gets;
  tally_.bytes_read += size_bytes;
  if (name.starts_with(kShareFolder)) {
    ++tally_.share_gets;
    tally_.share_bytes_read += size_bytes;
  }
  if (size_bytes <= kSmallRequestBytes) add_sample(took);
}

void BackendHealth::count_put(std::uint64_t size_bytes) {
  const Lock lock(mutex_);
  ++tally_.puts;
  tally_.bytes_written += size_bytes;
}

void BackendHealth::count_list() {
  const Lock lock(mutex_);
  ++tally_.lists;
}

void BackendHealth::count_remove() {
  const Lock lock(mutex_);
  ++tally_.removes;
}

void BackendHealth::count_error() {
  const Lock lock(mutex_);
  ++tally_.errors;
  if (writes_.cause() == WriteBlock::Cause::kNone) ++tally_.setbacks;
}

void BackendHealth::note_overtaken(Duration waited) {
  const Lock lock(mutex_);
  tally_.latency = std::max(tally_.latency, waited);
  samples_.fill(tally_.latency);
  samples_taken_ += kSampleCount;
}

// The median shrugs off a hiccup; taking the newest if it is lower lets one request show recovery.
void BackendHealth::add_sample(Duration took) {
  samples_[samples_taken_++ % kSampleCount] = took;
  std::array sorted = samples_;
  const std::span taken = std::span(sorted).first(std::min(samples_taken_, kSampleCount));
  const auto median = taken.begin() + std::ssize(taken) / 2;
  std::ranges::nth_element(taken, median);
  tally_.latency = std::min(*median, took);
}

}  // namespace strewfs
