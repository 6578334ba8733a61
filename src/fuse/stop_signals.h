#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>
#include <memory>

#include "base/executor.h"
#include "base/file.h"
#include "fuse/libfuse.h"

namespace strewfs {

// Ends a session on SIGTERM, SIGINT or SIGHUP, but calls `on_signal` first, on a thread of its own.
// libfuse's own handlers would first wait for every request that is under way, which on a slow line
// takes longer than whoever sent the signal will wait.
//
// Make it on the thread that runs the session's loop. The signals stay blocked afterwards, so that
// a second one cannot cut short what follows.
class StopSignals {
 public:
  StopSignals(fuse_session* session, std::function<void()> on_signal);
  ~StopSignals();

 private:
  void run();

  fuse_session* session_;
  const std::function<void()> on_signal_;
  const pthread_t loop_thread_ = pthread_self();
  Descriptor signals_;
  Descriptor ended_;  // readable once the loop has ended
  std::unique_ptr<Executor> thread_;
};

}  // namespace strewfs
