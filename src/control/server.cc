#include "control/server.h"

#include <nlohmann/json.hpp>

#include "control/commands.h"

namespace strewfs {
namespace {

// Each command has a thread, also while it waits for its turn, so that those which need no turn are
// answered at once. Threads are made as they are needed.
constexpr int kMaxCommandsAtOnce = 1024;

}  // namespace

ControlServer::ControlServer(Daemon& daemon, const std::string& address)
    : daemon_(daemon),
      listener_(address),
      workers_(make_thread_pool("control", kMaxCommandsAtOnce, Shutdown::kJoin)),
      acceptor_(make_thread_pool("control", 1, Shutdown::kJoin)) {
  workers_->submit([] {});  // so that one thread is there when the system refuses more
  acceptor_->submit([this] {
    while (std::optional<Connection> accepted = listener_.accept()) {
      try {
        const auto connection = std::make_shared<Connection>(std::move(*accepted));
        const Lock lock(mutex_);
        workers_->submit([this, connection] { serve(connection); });
        open_.insert(connection);
      } catch (const std::bad_alloc&) {
        // Closing the connection tells the caller.
      }
    }
  });
}

ControlServer::~ControlServer() {
  stop();
}

void ControlServer::serve(const std::shared_ptr<Connection>& connection) {
  if (const std::optional<std::string> line = connection->receive_line(kMaxRequestBytes)) {
    answer(*connection, [&](const ProgressSink& progress) -> Json {
      const Json request = parse_request(*line);
      if (request["command"] == "await-exit") {  // answered now, and again at the exit
        daemon_.leave_unsent(request.value("later", false));
        const Lock lock(mutex_);
        awaiting_exit_.push_back(connection);
        return {};
      }
      return run_command({daemon_, true, request, [&](const std::string& text) {
                            if (const Lock lock(mutex_); stopping_) {
                              fail(Fault::kFailed, "the volume is being unmounted");
                            }
                            progress(text);
                          }});
    });
  }
  const Lock lock(mutex_);
  open_.erase(connection);
}

void ControlServer::stop() {
  listener_.stop();
  acceptor_.reset();
  {
    const Lock lock(mutex_);
    stopping_ = true;
    for (const auto& connection : open_) connection->stop_receiving();
  }
  workers_.reset();
  const Lock lock(mutex_);
  open_.clear();
}

void ControlServer::report_exit(const std::optional<Error>& failure) {
  const Lock lock(mutex_);
  for (const auto& connection : awaiting_exit_) {
    answer(*connection, [&](const ProgressSink&) {
      if (failure) throw Error(*failure);
      return Json();
    });
  }
}

}  // namespace strewfs
