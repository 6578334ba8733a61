#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/executor.h"
#include "base/mutex.h"
#include "control/socket.h"

// How a command reaches a volume. commands.h has each command as a function from JSON to JSON over
// a Daemon. For a mounted volume, the command line sends the request over the daemon's socket
// (protocol.h, socket.h), and ControlServer runs it on a worker. For any other, the command line
// opens the volume itself and calls the same function, so both ways give the same answer.
//
// The server's mutex guards its list of connections, and is not held while a command runs.
namespace strewfs {

class Daemon;

// Answers commands for a mounted volume.
class ControlServer {
 public:
  ControlServer(Daemon& daemon, const std::string& address);
  ~ControlServer();

  // Takes no more commands, interrupts the running ones, and waits for them. The daemon is not
  // touched afterwards.
  void stop();
  // Tells those who asked to "await-exit" how closing went.
  void report_exit(const std::optional<Error>& failure);

 private:
  void serve(const std::shared_ptr<Connection>& connection);

  Daemon& daemon_;
  Listener listener_;
  Mutex mutex_;
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::set<std::shared_ptr<Connection>> open_ GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<Connection>> awaiting_exit_ GUARDED_BY(mutex_);
  std::unique_ptr<Executor> workers_;
  std::unique_ptr<Executor> acceptor_;
};

}  // namespace strewfs
