#pragma once

#include <functional>
#include <memory>
#include <string>

namespace strewfs {

// Runs jobs, starting them in the order given. Thread-safe. A job must not throw.
class Executor {
 public:
  virtual ~Executor() = default;
  // If the system refuses a thread, the job waits for one that the pool has. If the pool has none,
  // or memory is refused, this throws and the job never runs.
  virtual void submit(std::function<void()> job) = 0;
};

// What destroying a pool does about running jobs. Those that have not started are dropped.
enum class Shutdown : bool {
  kJoin,
  // For calls that a dead mount can block for ever. Such a job must own all that it touches.
  kAbandon,
};

// Starts threads as work needs them, up to `max_threads`.
std::unique_ptr<Executor> make_thread_pool(const std::string& name, int max_threads,
                                           Shutdown shutdown);

// Runs each job within `submit`, so that a simulation has one order of events.
std::unique_ptr<Executor> make_inline_executor();

}  // namespace strewfs
