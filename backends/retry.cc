#include "backends/retry.h"

#include <algorithm>
#include <utility>

#include "backends/pacer.h"
#include "base/log.h"
#include "base/text.h"
#include "crypto/random.h"

namespace strewfs {
namespace {

constexpr int kMaxAttempts = 12;
constexpr Duration kFirstPause = std::chrono::milliseconds(40);
constexpr Duration kLongestPause = std::chrono::seconds(3);
constexpr int kCallsUntilOutage = 3;

// Nextcloud bans an address for 10 failed logins in 30 minutes. These pauses make 7.
constexpr Duration kFirstLoginPause = std::chrono::seconds(2);
constexpr int kLoginPauseFactor = 4;
constexpr Duration kLongestLoginPause = std::chrono::minutes(10);
constexpr Duration kRenewalInterval = std::chrono::seconds(1);

// Between half and all of the step, so that calls which failed together do not return together.
Duration pause_after(int attempts) {
  const Duration step = std::min(kFirstPause * (1 << (attempts - 1)), kLongestPause);
  return step / 2 + step / 2 * kernel_random().draw<std::uint8_t>() / 255;
}

void sleep_until(Instant end, const Call& call, Clock& clock) {
  for (Instant now = clock.now(); now < end && !call.cancelled(); now = clock.now()) {
    clock.sleep_for(std::min(end - now, kCancelPollInterval));
  }
}

}  // namespace

Retrier::Retrier(Duration timeout, Clock& clock, std::function<bool()> renew_credentials)
    : timeout_(timeout), clock_(clock), renew_credentials_(std::move(renew_credentials)) {}

void Retrier::run(Access access, Call& call, const std::function<void()>& attempt) {
  const Instant start = clock_.now();
  // An upload that is refused at its end makes progress every time, so progress is not enough.
  Instant first_failure = Instant::max();
  const auto deadline = [&] {
    return std::min(first_failure, std::max(start, call.last_progress())) + timeout_;
  };
  for (int attempts = 1;; ++attempts) {
    await_turn(deadline(), call);
    if (call.cancelled()) fail(Fault::kUnavailable, "the call was given up");
    const std::uint64_t trial = admit_login(access);
    try {
      attempt();
      return note_success(access);
    } catch (const LoginRefused& error) {
      throw LoginRefused(note_refusal(access, trial, error));
    } catch (const PassingError& error) {
      const Instant now = clock_.now();
      first_failure = std::min(first_failure, now);
      note_wait(error);
      const Instant next = now + error.retry_after() + pause_after(attempts);
      if (error.retry_after() > Duration()) await_turn(deadline(), call);
      if (gives_up(access, attempts == kMaxAttempts || next >= deadline())) {
        fail(Fault::kUnavailable, "{} (tried {})", error.what(), count_of(attempts, "time"));
      }
      log::debug("{}; trying again after {}", error.what(), format_duration(next - now));
      sleep_until(next, call, clock_);
    } catch (const Error& error) {
      if (error.fault() == Fault::kNotFound) note_success(access);
      throw;
    }
  }
}

// Another call may lengthen the wait meanwhile.
void Retrier::await_turn(Instant deadline, Call& call) {
  while (!call.cancelled()) {
    Lock lock(mutex_);
    const Uptime now = clock_.uptime();
    if (now >= wait_.until) return;
    const Instant end = clock_.now() + (wait_.until - now);
    if (end >= deadline) throw Error(Fault::kUnavailable, wait_.notice);
    lock.unlock();
    sleep_until(end, call, clock_);
  }
}

void Retrier::note_wait(const PassingError& error) {
  if (error.retry_after() <= Duration()) return;
  const Uptime until = clock_.uptime() + error.retry_after();
  const Lock lock(mutex_);
  if (until <= wait_.until) return;
  wait_ = {until,
           fmt::format("{}, and asks for a pause of {}; it is left alone until {}", error.what(),
                       format_duration(error.retry_after()), time_after(error.retry_after()))};
}

void Retrier::look_for_new_credentials(Access access) {
  Lock lock(mutex_);
  if (!renew_credentials_ || standing_of(access).login_pause == Duration()) return;
  if (clock_.uptime() < next_renewal_) return;
  next_renewal_ = clock_.uptime() + kRenewalInterval;
  lock.unlock();
  if (!renew_credentials_()) return;
  lock.lock();
  for (Standing& standing : standings_) standing.login.until = Uptime::min();
}

// Returns the number of the trial that the request belongs to. The others stay out while one runs.
std::uint64_t Retrier::admit_login(Access access) {
  look_for_new_credentials(access);
  const Lock lock(mutex_);
  Standing& standing = standing_of(access);
  if (standing.login_pause == Duration()) return standing.trials;
  if (clock_.uptime() < standing.login.until) throw LoginRefused(standing.login.notice);
  standing.login.until = clock_.uptime() + standing.login_pause;
  return ++standing.trials;
}

// Requests that were under way together count as one refusal. Returns what to tell the caller.
std::string Retrier::note_refusal(Access access, std::uint64_t trial, const LoginRefused& error) {
  const Lock lock(mutex_);
  Standing& standing = standing_of(access);
  if (trial != standing.trials) return standing.login.notice;
  ++standing.trials;
  const Duration pause =
      std::clamp(kLoginPauseFactor * standing.login_pause, kFirstLoginPause, kLongestLoginPause);
  standing.login_pause = pause;
  standing.login = {clock_.uptime() + pause, fmt::format("{}; they are not tried again before {}",
                                                         error.what(), time_after(pause))};
  return standing.login.notice;
}

// A login that works for reading is reason to try it for writing, though not to start afresh there.
void Retrier::note_success(Access access) {
  const Lock lock(mutex_);
  Standing& standing = standing_of(access);
  standing.calls_given_up = 0;
  if (std::exchange(standing.login_pause, {}) == Duration()) return;
  for (Standing& each : standings_) each.login.until = Uptime::min();
}

bool Retrier::gives_up(Access access, bool is_spent) {
  const Lock lock(mutex_);
  Standing& standing = standing_of(access);
  if (standing.calls_given_up >= kCallsUntilOutage) return true;
  if (is_spent) ++standing.calls_given_up;
  return is_spent;
}

std::string Retrier::time_after(Duration duration) const {
  return format_time(clock_.calendar().seconds +
                     std::chrono::ceil<std::chrono::seconds>(duration).count());
}

}  // namespace strewfs
