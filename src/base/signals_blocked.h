#pragma once

#include <pthread.h>

#include <csignal>

namespace strewfs {

// Blocks every signal on this thread while it lives. Start threads under one, so that they are born
// that way: a thread that can take a SIGTERM would end the daemon before it has stored its data.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace strewfs
