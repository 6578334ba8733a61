#pragma once

#include <memory>
#include <string>

#include "base/clock.h"
#include "base/executor.h"
#include "crypto/random.h"

namespace strewfs {

// Time, chance and threads. A simulation replaces all three, and then replays from its seed.
struct Runtime {
  Clock& clock = system_clock();
  Random& random = kernel_random();
  // False: every job runs at once on its caller's thread, and nothing happens unasked.
  bool threaded = true;

  std::unique_ptr<Executor> make_executor(const std::string& name, int max_threads,
                                          Shutdown shutdown) const {
    return threaded ? make_thread_pool(name, max_threads, shutdown) : make_inline_executor();
  }
};

}  // namespace strewfs
