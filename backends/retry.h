#pragma once

#include <array>
#include <functional>
#include <string>

#include "backends/backend.h"
#include "base/error.h"
#include "base/mutex.h"

// When a server is asked again. Providers ban a client that keeps asking, so one Retrier stands
// before all the requests of a backend, whichever thread or command makes them:
//
//   the server            what follows
//   fails for a moment    the call is repeated, after growing pauses
//   keeps failing         calls get one attempt each, until one succeeds
//   names a wait          no request is sent before that is over
//   refuses the login     one request tries again after 2 s, and then after pauses that grow to 10
//                         minutes. New credentials are tried at once
//
// A call that may not be sent within its timeout fails at once, and says until when that lasts.
namespace strewfs {

// A kUnavailable that may well be over in a moment: throttling, an error page, a cut reply.
class PassingError : public Error {
 public:
  explicit PassingError(const std::string& message, Duration retry_after = {})
      : Error(Fault::kUnavailable, message), retry_after_(retry_after) {}

  // The least that the server asks us to wait.
  Duration retry_after() const { return retry_after_; }

 private:
  Duration retry_after_;
};

// A kDenied that the server may count as a failed login.
class LoginRefused : public Error {
 public:
  explicit LoginRefused(const std::string& message) : Error(Fault::kDenied, message) {}
};

// Makes the attempts of one backend's calls. Thread-safe.
class Retrier {
 public:
  // A server that refuses only writes must go on being read.
  enum class Access : std::uint8_t { kRead, kWrite };

  // `renew_credentials` makes no request, and says whether they have changed.
  Retrier(Duration timeout, Clock& clock, std::function<bool()> renew_credentials = nullptr);

  // Repeats `attempt` while it throws PassingError, with jittered pauses. Gives up with
  // kUnavailable when cancelled, or before `timeout` has passed since the first failure or since
  // the call's last progress. Throws LoginRefused while no login is due.
  void run(Access access, Call& call, const std::function<void()>& attempt);

 private:
  // A time in which the server is left alone.
  struct Hold {
    Uptime until = Uptime::min();
    std::string notice;  // why, and until when
  };
  struct Standing {
    Hold login;
    Duration login_pause{};    // 0 unless the last login was refused
    std::uint64_t trials = 0;  // counts the logins that were let through after a refusal
    int calls_given_up = 0;    // since one last succeeded
  };

  Standing& standing_of(Access access) REQUIRES(mutex_) {
    return standings_.at(static_cast<std::size_t>(access));
  }
  void await_turn(Instant deadline, Call& call);
  void look_for_new_credentials(Access access);
  std::uint64_t admit_login(Access access);
  void note_success(Access access);
  void note_wait(const PassingError& error);
  std::string note_refusal(Access access, std::uint64_t trial, const LoginRefused& error);
  bool gives_up(Access access, bool is_spent);
  std::string time_after(Duration duration) const;

  const Duration timeout_;
  Clock& clock_;
  const std::function<bool()> renew_credentials_;
  Mutex mutex_;
  Hold wait_ GUARDED_BY(mutex_);
  std::array<Standing, 2> standings_ GUARDED_BY(mutex_);
  Uptime next_renewal_ GUARDED_BY(mutex_) = Uptime::min();
};

}  // namespace strewfs
