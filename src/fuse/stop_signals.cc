#include "fuse/stop_signals.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <array>

#include "base/error.h"

namespace strewfs {
namespace {

// libfuse's loop notices that its session has ended only when a signal interrupts it.
constexpr int kWakeSignal = SIGUSR1;
constexpr int kWakeMilliseconds = 20;

// A signal that is ignored, as SIGHUP under nohup, stays so.
sigset_t stop_signal_set() {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&set, signal);
  }
  return set;
}

}  // namespace

StopSignals::StopSignals(fuse_session* session, std::function<void()> on_signal)
    : session_(session),
      on_signal_(std::move(on_signal)),
      ended_(eventfd(0, EFD_CLOEXEC)),
      thread_(make_thread_pool("signals", 1, Shutdown::kJoin)) {
  const sigset_t set = stop_signal_set();
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  signals_ = Descriptor(signalfd(-1, &set, SFD_CLOEXEC));
  struct sigaction wake{};
  wake.sa_handler = [](int) {};
  if (!signals_ || !ended_ || sigaction(kWakeSignal, &wake, nullptr) != 0) {
    fail_errno("cannot handle signals");
  }
  thread_->submit([this] { run(); });
}

StopSignals::~StopSignals() {
  eventfd_write(ended_.get(), 1);
}

void StopSignals::run() {
  std::array<pollfd, 2> events{{{ended_.get(), POLLIN}, {signals_.get(), POLLIN}}};
  while (poll(events.data(), events.size(), -1) < 0 && errno == EINTR) {
  }
  if (events[1].revents == 0) return;
  on_signal_();
  while (poll(events.data(), 1, 0) == 0) {
    fuse_session_exit(session_);  // each time, since the loop may have been started again
    pthread_kill(loop_thread_, kWakeSignal);
    poll(events.data(), 1, kWakeMilliseconds);
  }
}

}  // namespace strewfs
