#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "backends/backend.h"
#include "base/file.h"
#include "base/mutex.h"

namespace strewfs::rclone {

// One run of `rclone rcd` on a loopback port. It starts, may become ready, and ends. Thread-safe.
//
// The kernel kills a child when the thread that forked it ends. So each child has a thread of its
// own, the keeper, which forks it, reads its output and reaps it: the child lives no shorter than
// it should, and no longer than this process.
//
// The port stays bound for as long as this object lives. So nobody else can listen there after
// rclone has died, and be sent the password and the shares.
class Process {
 public:
  struct Ending {
    bool is_program_missing = false;
    bool was_killed = false;
    std::string how;         // "exit code 1", "signal 9"
    std::string last_words;  // may quote credentials
  };

  // `flags` go on the command line, which every user can read. `variables` are NAME=VALUE, and are
  // the whole environment.
  Process(const std::vector<std::string>& flags, std::vector<std::string> variables);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  std::uint16_t port() const { return port_; }
  // 0 unless it runs.
  pid_t pid() const;
  bool has_ended() const;

  // True once it listens. False if it has ended, the call is cancelled, or the time is up. The wait
  // counts as progress, since it says nothing of the provider.
  bool await_ready(Instant deadline, Call& call, Clock& clock);
  // Kills it unless it has ended, and waits until it is gone.
  Ending stop();

 private:
  void keep();
  Descriptor spawn(const Descriptor& output);
  void read_until_exit(const Descriptor& output, const Descriptor& exit);
  void note_ready();
  void reap();

  const Descriptor port_holder_;
  const std::uint16_t port_;
  std::vector<std::string> arguments_;
  std::vector<std::string> variables_;
  std::string last_words_;  // the keeper's alone

  mutable Mutex mutex_;
  std::condition_variable changed_;
  pid_t pid_ GUARDED_BY(mutex_) = 0;
  bool is_ready_ GUARDED_BY(mutex_) = false;
  bool is_stopped_ GUARDED_BY(mutex_) = false;
  std::optional<Ending> ending_ GUARDED_BY(mutex_);
  std::thread keeper_;
};

}  // namespace strewfs::rclone
