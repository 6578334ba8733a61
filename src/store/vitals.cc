#include "store/vitals.h"

#include <algorithm>

#include "base/log.h"

namespace strewfs {
namespace {

// Space may be freed behind our back, and only another try can show it.
constexpr std::chrono::seconds kHeldFullFor{3};
constexpr std::uint64_t kSmallRequestBytes = 128 * kKiB;

}  // namespace

bool Vitals::full() const {
  const Instant until = full_until_;
  return until != Instant::min() && clock_.now() < until;
}

std::optional<Space> Vitals::space() const {
  const std::scoped_lock lock(mutex_);
  return tally_.space;
}

Latency Vitals::latency() const {
  const std::scoped_lock lock(mutex_);
  return {tally_.latency, samples_taken_ >= kSampleCount / 2};
}

MemberReport Vitals::report() const {
  const std::scoped_lock lock(mutex_);
  MemberReport report = tally_;
  report.online = online();
  report.full = full();
  if (report.online && report.full) report.problem = full_problem_;
  return report;
}

void Vitals::set_online(MemberId id) {
  std::unique_lock lock(mutex_);
  const bool returned = !online_ && id_ != MemberId::kNone;
  id_ = id;
  online_ = true;
  is_outsider_ = false;
  tally_.problem.clear();
  lock.unlock();
  if (returned) log::info("backend {} is online again", name_);
}

void Vitals::set_offline(const std::string& problem) {
  std::unique_lock lock(mutex_);
  const bool left = online_.exchange(false);
  tally_.problem = problem;
  lock.unlock();
  if (left) log::warning("backend {} is offline: {}", name_, problem);
}

void Vitals::set_outsider(const std::string& problem) {
  is_outsider_ = true;
  set_offline(problem);
}

void Vitals::set_space(Space space) {
  const std::scoped_lock lock(mutex_);
  tally_.space = space;
}

void Vitals::set_full(const std::string& problem) {
  const std::scoped_lock lock(mutex_);
  full_problem_ = problem;
  full_until_ = clock_.now() + kHeldFullFor;
}

void Vitals::clear_full() {
  full_until_ = Instant::min();
}

void Vitals::count_get(const ObjectName& name, std::uint64_t size_bytes, Duration took) {
  const std::scoped_lock lock(mutex_);
  ++tally_.gets;
  tally_.bytes_read += size_bytes;
  if (name.starts_with(kShareFolder)) {
    ++tally_.share_gets;
    tally_.share_bytes_read += size_bytes;
  }
  if (size_bytes <= kSmallRequestBytes) add_sample(took);
}

void Vitals::count_put(std::uint64_t size_bytes) {
  const std::scoped_lock lock(mutex_);
  ++tally_.puts;
  tally_.bytes_written += size_bytes;
  if (tally_.space) tally_.space->free_bytes -= std::min(tally_.space->free_bytes, size_bytes);
}

void Vitals::count_list() {
  const std::scoped_lock lock(mutex_);
  ++tally_.lists;
}

void Vitals::count_remove() {
  const std::scoped_lock lock(mutex_);
  ++tally_.removes;
}

void Vitals::count_error() {
  const std::scoped_lock lock(mutex_);
  ++tally_.errors;
}

void Vitals::note_overtaken(Duration waited) {
  const std::scoped_lock lock(mutex_);
  tally_.latency = std::max(tally_.latency, waited);
  samples_.fill(tally_.latency);
  samples_taken_ += kSampleCount;
}

// The median shrugs off a hiccup; taking the newest if it is lower lets one request show recovery.
void Vitals::add_sample(Duration took) {
  samples_[samples_taken_++ % kSampleCount] = took;
  std::array sorted = samples_;
  const std::span taken = std::span(sorted).first(std::min(samples_taken_, kSampleCount));
  const auto median = taken.begin() + std::ssize(taken) / 2;
  std::ranges::nth_element(taken, median);
  tally_.latency = std::min(*median, took);
}

}  // namespace strewfs
